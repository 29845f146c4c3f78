//! The flags of `try`.

use std::path::PathBuf;
use std::time::Duration;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "The trial")]
pub struct TrialOptions {
    /// The time limit for the whole trial, counted from power-on
    #[arg(long, value_name = "TIME", default_value = "30m", value_parser = humantime::parse_duration)]
    pub timeout: Duration,

    /// A script to run as root on each node at the end, which must succeed (repeatable)
    #[arg(long, value_name = "FILE")]
    pub run: Vec<PathBuf>,

    /// Attach this raw disk to each machine, read-only, such as a NoCloud seed or a config drive (repeatable)
    #[arg(long, value_name = "FILE")]
    pub attach: Vec<PathBuf>,

    /// Leave the machines running, and print the path of a kubeconfig for them
    #[arg(long)]
    pub keep: bool,

    /// Shut the machines down, and keep their disks in the logs folder, as qcow2 files backed by the images
    #[arg(long, conflicts_with = "keep")]
    pub keep_disks: bool,

    /// A new or empty folder for the logs [default: a temporary folder, which is kept after a failure]
    #[arg(long, value_name = "DIR")]
    pub logs: Option<PathBuf>,

    /// Also write the result to this file, as JUnit XML
    #[arg(long, value_name = "FILE")]
    pub junit: Option<PathBuf>,

    /// Boot with UEFI even if the image can boot with a BIOS
    #[arg(long)]
    pub uefi: bool,

    /// Each machine's memory, in MiB
    #[arg(long, value_name = "MIB", default_value_t = 2048, value_parser = clap::value_parser!(u32).range(256..))]
    pub memory: u32,

    /// Follow an image's backing file, as a thin image needs
    #[arg(long)]
    pub allow_backing_file: bool,
}
