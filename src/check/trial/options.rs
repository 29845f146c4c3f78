//! The flags of `try`.

use std::path::PathBuf;
use std::time::Duration;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "The trial")]
pub struct TrialOptions {
    /// The time limit, from power-on
    #[arg(long, value_name = "TIME", default_value = "30m", value_parser = humantime::parse_duration)]
    pub timeout: Duration,

    /// A script to run as root on each node at the end, which must succeed (repeatable)
    #[arg(long, value_name = "FILE")]
    pub run: Vec<PathBuf>,

    /// A raw disk for each machine to read, such as a NoCloud seed or a config drive (repeatable)
    #[arg(long, value_name = "FILE")]
    pub attach: Vec<PathBuf>,

    /// Leave the machines running, and print the path of a kubeconfig for them
    #[arg(long)]
    pub keep: bool,

    /// Shut the machines down, and leave each one's disk among the logs, as a qcow2 over its image
    #[arg(long, conflicts_with = "keep")]
    pub keep_disks: bool,

    /// A new or empty folder for the logs [default: a temporary one, which stays after a failure]
    #[arg(long, value_name = "DIR")]
    pub logs: Option<PathBuf>,

    /// Also write the result to this file, as JUnit XML
    #[arg(long, value_name = "FILE")]
    pub junit: Option<PathBuf>,

    /// Boot by UEFI even if the image can do without
    #[arg(long)]
    pub uefi: bool,

    /// Each machine's memory, in MiB
    #[arg(long, value_name = "MIB", default_value_t = 2048, value_parser = clap::value_parser!(u32).range(256..))]
    pub memory: u32,

    /// Follow an image's backing file, as a thin image needs
    #[arg(long)]
    pub allow_backing_file: bool,
}
