//! The flags of `bake` that say how the disk is written.

use std::str::FromStr;

use nodebake_core::facts::Facts;
use nodebake_core::platform::{Arch, EngineName};

/// This limit is far above any node's disk. Some output formats have a lower one of their own.
pub const MAX_TIB: u64 = 16;

#[derive(Clone, Debug, Default, clap::Args)]
pub struct DiskOptions {
    /// What writes into the image [default: the spec's `engine`, or guestfs]
    #[arg(long, value_enum, ignore_case = true)]
    pub engine: Option<EngineName>,

    /// Grow the disk, its root partition and that filesystem to this size, such as 20G
    #[arg(long)]
    pub size: Option<Size>,

    /// The most that the cache keeps of prepared bases [default: 10G]
    #[arg(
        long,
        value_name = "SIZE",
        env = "NODEBAKE_CACHE_LIMIT",
        hide_env_values = true
    )]
    pub cache_limit: Option<Size>,

    /// Install the packages and fill containerd's store anew, and keep nothing of that in the cache
    #[arg(long)]
    pub no_prepared: bool,
}

/// Why the engine can install no package in such a base, and the remedy.
pub fn obstacle_to_packages(engine: EngineName, base: &Facts) -> Option<&'static str> {
    if engine == EngineName::Direct {
        return Some("the direct engine installs no packages; use --engine guestfs");
    }
    let is_foreign = base.arch.is_some_and(|arch| arch != Arch::HOST);
    is_foreign
        .then_some("packages run the base's own programs; bake on a machine of its architecture")
}

/// A disk's size in bytes, a whole number of mebibytes. Units are powers of 1024, as in qemu-img.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size(pub u64);

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.trim().to_lowercase();
        let number = lower.trim_end_matches(|c: char| c.is_ascii_alphabetic());
        let mebibytes = match lower.strip_prefix(number) {
            Some("m" | "mb" | "mi" | "mib") => Some(1.0),
            Some("g" | "gb" | "gi" | "gib") => Some(1024.0),
            Some("t" | "tb" | "ti" | "tib") => Some(1024.0 * 1024.0),
            _ => None,
        };
        let number = Some(number.trim_end())
            .filter(|number| number.starts_with(|c: char| c.is_ascii_digit()));
        let number = number.and_then(|number| number.parse::<f64>().ok());
        match number
            .zip(mebibytes)
            .map(|(number, unit)| (number * unit).ceil() as u64)
        {
            None | Some(0) => Err(format!(
                "`{text}` is not a disk size; write the whole size with a unit, such as 20G or 20480M"
            )),
            Some(size) if size > MAX_TIB << 20 => {
                Err(format!("`{text}` is larger than the limit of {MAX_TIB}T"))
            }
            Some(size) => Ok(Self(size << 20)),
        }
    }
}

/// For the commands that only read a disk.
#[derive(Clone, Copy, Debug, Default, clap::Args)]
#[group(skip)]
pub struct ReadOptions {
    /// What reads the disk. With guestfs, no filesystem of it is parsed in nodebake's own process [default: the spec's `engine`, or else auto]
    #[arg(long, value_enum, ignore_case = true)]
    pub engine: Option<EngineName>,
}

impl ReadOptions {
    /// Picks the engine. `of_spec` is the spec's `engine`.
    pub fn or(self, of_spec: Option<EngineName>) -> EngineName {
        self.engine
            .or(of_spec.filter(|engine| *engine == EngineName::Guestfs))
            .unwrap_or(EngineName::Auto)
    }
}
