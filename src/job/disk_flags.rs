//! The flags that say how disks are read, written and saved. Packer's options are made from them too.

use std::num::NonZeroUsize;
use std::sync::LazyLock;

use clap::ValueEnum;
use clap::builder::{EnumValueParser, PossibleValue, TypedValueParser};
use nodebake_core::plan::Script;
use nodebake_core::platform::EngineName;
use nodebake_disk::export::ExportOptions;
use nodebake_disk::outputs::{DiskFormat, listed};
use nodebake_disk::{ApplianceOptions, Size};

/// The appliance does not boot with less memory.
const MIN_MEMORY: Size = Size(256 << 20);

#[derive(Clone, Debug, Default, clap::Args)]
pub struct DiskOptions {
    /// The engine that writes into the image [default: the spec's `engine`, or guestfs]
    #[arg(long, value_parser = engine_parser(), ignore_case = true)]
    pub engine: Option<EngineName>,

    /// Grow the disk, its root partition and that filesystem to this size, such as 20G
    #[arg(long)]
    pub size: Option<Size>,

    /// The maximum total size of the prepared bases in the cache [default: 10G]
    #[arg(
        long,
        value_name = "SIZE",
        env = "NODEBAKE_CACHE_LIMIT",
        hide_env_values = true
    )]
    pub cache_limit: Option<Size>,

    /// Do not use or cache a prepared base: install the packages and fill containerd's store again
    #[arg(long)]
    pub no_prepared: bool,

    /// The memory of the libguestfs appliance, in which packages and scripts run, such as 4G [default: that of libguestfs, plus the `with` files]
    #[arg(long, value_name = "SIZE", value_parser = parse_memory)]
    pub appliance_memory: Option<Size>,

    /// Show the output of packages, scripts and Ansible as it comes, with secrets masked
    #[arg(long)]
    pub verbose: bool,
}

#[derive(Clone, Debug, Default, clap::Args)]
pub struct ExportFlags {
    #[arg(long, help = compress_help())]
    pub compress: bool,

    /// Write each node as a small qcow2 file, with a backing file that similar nodes share
    #[arg(long)]
    pub thin: bool,

    /// How many images to write at once [default: the number of processors]
    #[arg(long, value_name = "N")]
    pub jobs: Option<NonZeroUsize>,
}

/// For the commands that only read a disk.
#[derive(Clone, Copy, Debug, Default, clap::Args)]
#[group(skip)]
pub struct ReadOptions {
    /// The engine that reads the disk. With guestfs, nodebake's own process parses none of the disk's filesystems [default: the spec's `engine`, or else auto]
    #[arg(long, value_parser = engine_parser(), ignore_case = true)]
    pub engine: Option<EngineName>,
}

impl DiskOptions {
    /// The options of an appliance that can run all of these scripts.
    pub fn appliance<'a>(&self, scripts: impl Iterator<Item = &'a Script>) -> ApplianceOptions {
        let asked = ApplianceOptions {
            memory: self.appliance_memory,
            is_verbose: self.verbose,
            ..ApplianceOptions::default()
        };
        scripts.fold(asked, ApplianceOptions::fit_for)
    }
}

impl ExportFlags {
    pub fn options(&self) -> ExportOptions {
        ExportOptions {
            compress: self.compress,
            thin: self.thin,
            jobs: self.jobs,
        }
    }
}

impl ReadOptions {
    /// Picks the engine: `--engine`, else guestfs if the spec's `engine` (`of_spec`) asks for it,
    /// else auto.
    pub fn or(self, of_spec: Option<EngineName>) -> EngineName {
        self.engine
            .or(of_spec.filter(|engine| *engine == EngineName::Guestfs))
            .unwrap_or(EngineName::Auto)
    }
}

pub fn compress_help() -> String {
    let names = DiskFormat::compressible().map(|format| format.name);
    format!("Compress each {}", listed(names, "and"))
}

pub fn format_parser() -> impl TypedValueParser<Value = DiskFormat> {
    EnumValueParser::new().map(|FormatValue(format)| format)
}

fn parse_memory(text: &str) -> Result<Size, String> {
    let size = text.parse::<Size>().ok();
    size.filter(|size| size.0 >= MIN_MEMORY.0).ok_or_else(|| {
        let least = MIN_MEMORY.0 >> 20;
        format!("write an amount of at least {least}M with its unit, such as 4G")
    })
}

fn engine_parser() -> impl TypedValueParser<Value = EngineName> {
    EnumValueParser::new().map(|EngineValue(engine)| engine)
}

/// A value of `--format`. It needs a type of its own, as the disk crate does not use clap.
#[derive(Clone)]
struct FormatValue(DiskFormat);

/// A value of `--engine`. It needs a type of its own, as the core crate does not use clap.
#[derive(Clone)]
struct EngineValue(EngineName);

impl ValueEnum for FormatValue {
    fn value_variants<'a>() -> &'a [Self] {
        static ALL: LazyLock<Vec<FormatValue>> =
            LazyLock::new(|| DiskFormat::all().map(FormatValue).collect());
        &ALL
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(self.0.name))
    }
}

impl ValueEnum for EngineValue {
    fn value_variants<'a>() -> &'a [Self] {
        &[
            Self(EngineName::Guestfs),
            Self(EngineName::Direct),
            Self(EngineName::Auto),
        ]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(self.0.word()).help(self.0.description()))
    }
}
