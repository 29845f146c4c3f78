//! The programs, CNI plugins and kernel of a Linux system.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::distributions::Distribution;
use crate::rootfs::ReadFs;

pub const PROGRAM_DIRS: [&str; 6] = [
    "/usr/bin",
    "/usr/local/bin",
    "/usr/sbin",
    "/usr/local/sbin",
    "/bin",
    "/sbin",
];
const TIMESYNCD: &str = "/lib/systemd/systemd-timesyncd";
const CNI_DIRS: [&str; 3] = ["/opt/cni/bin", "/usr/lib/cni", "/usr/libexec/cni"];
/// A folder that every full set of firmware has, and that no cloud image has without one.
const FIRMWARE: &str = "/lib/firmware/bnx2x";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Equipment {
    /// The directories that hold each program.
    programs: BTreeMap<String, Vec<PathBuf>>,
    /// The first directory that holds the standard CNI plugins.
    pub cni_bin_dir: Option<String>,
    /// The newest kernel that is installed.
    pub kernel: Option<Kernel>,
    pub boots_with_cgroup_v1: bool,
    pub has_firmware: bool,
    /// The row that names the packages with whatever is missing here.
    pub distribution: Option<&'static Distribution>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Kernel {
    /// The release, as `uname -r` prints it.
    pub release: String,
    /// The names of the built-in and loadable modules, with `_` for `-`.
    pub modules: BTreeSet<String>,
}

impl Equipment {
    pub fn read(fs: &dyn ReadFs) -> Result<Self> {
        let mut equipment = Self {
            kernel: kernel(fs)?,
            boots_with_cgroup_v1: boots_with_cgroup_v1(fs)?,
            has_firmware: fs.exists(FIRMWARE)?,
            distribution: Distribution::of(fs)?,
            ..Self::default()
        };
        for dir in PROGRAM_DIRS {
            equipment.add_programs_in(fs, Path::new(dir))?;
        }
        if fs.exists(TIMESYNCD)? {
            equipment.add(TIMESYNCD);
        }
        for dir in CNI_DIRS {
            equipment.add_plugins_in(fs, dir)?;
        }
        Ok(equipment)
    }

    pub fn add_programs_in(&mut self, fs: &dyn ReadFs, dir: &Path) -> Result<()> {
        for path in fs.entries(dir)? {
            self.add(dir.join(path.file_name().unwrap_or_default()));
        }
        Ok(())
    }

    pub fn add_plugins_in(&mut self, fs: &dyn ReadFs, dir: &str) -> Result<()> {
        for plugin in ["bridge", "loopback"] {
            if self.cni_bin_dir.is_none() && fs.exists(Path::new(dir).join(plugin))? {
                self.cni_bin_dir = Some(dir.to_owned());
            }
        }
        Ok(())
    }

    pub fn add(&mut self, program: impl AsRef<Path>) {
        let program = program.as_ref();
        if let Some((dir, name)) = program.parent().zip(program.file_name()) {
            let dirs = self.programs.entry(name.to_string_lossy().into());
            dirs.or_default().push(dir.to_owned());
        }
    }

    pub fn remove(&mut self, name: &str) {
        self.programs.remove(name);
    }

    pub fn has(&self, name: &str) -> bool {
        self.programs.contains_key(name)
    }

    pub fn has_in(&self, dir: &str, name: &str) -> bool {
        let mut dirs = self.programs.get(name).into_iter().flatten();
        dirs.any(|holder| holder == Path::new(dir))
    }
}

fn numbers(text: &str) -> Vec<u64> {
    let runs = text.split(|c: char| !c.is_ascii_digit());
    runs.filter_map(|digits| digits.parse().ok()).collect()
}

fn kernel(fs: &dyn ReadFs) -> Result<Option<Kernel>> {
    let mut dirs = fs.entries("/lib/modules")?;
    dirs.sort_by_key(|dir| numbers(&dir.to_string_lossy()));
    for dir in dirs.iter().rev() {
        // A kernel that was removed may leave its directory behind.
        let Some(loadable) = fs.text(dir.join("modules.dep"))? else {
            continue;
        };
        let built_in = fs.text(dir.join("modules.builtin"))?.unwrap_or_default();
        let name = |line: &str| {
            let (path, _) = line.split_once(".ko")?;
            Some(path.rsplit('/').next()?.replace('-', "_"))
        };
        return Ok(Some(Kernel {
            release: dir.file_name().unwrap_or_default().to_string_lossy().into(),
            modules: loadable
                .lines()
                .chain(built_in.lines())
                .filter_map(name)
                .collect(),
        }));
    }
    Ok(None)
}

/// Whether these lines of kernel arguments ask for cgroup v1. The last line that chooses a version
/// decides, and the result is `None` if no line does.
pub fn asks_for_cgroup_v1<'a>(lines: impl DoubleEndedIterator<Item = &'a str>) -> Option<bool> {
    let mut stated = lines.filter_map(|line| line.rsplit_once("systemd.unified_cgroup_hierarchy"));
    let (_, rest) = stated.next_back()?;
    Some(
        ["=0", "=false", "=no", "=off"]
            .iter()
            .any(|off| rest.starts_with(off)),
    )
}

/// Whether the system boots with cgroup v1, by the boot loader's settings or else by the distribution's default.
fn boots_with_cgroup_v1(fs: &dyn ReadFs) -> Result<bool> {
    let mut files = vec!["/etc/default/grub".into(), "/etc/kernel/cmdline".into()];
    files.extend(fs.entries("/etc/default/grub.d")?);
    // The remaining files may lie on a filesystem that the engine cannot read.
    files.push("/boot/grub2/grubenv".into());
    files.extend(fs.entries("/boot/loader/entries").unwrap_or_default());
    let texts: Vec<_> = files
        .iter()
        .filter_map(|file| fs.text(file).ok()?)
        .collect();
    let lines = texts.iter().flat_map(|text| text.lines());
    let lines = lines.filter(|line| !line.trim_start().starts_with('#'));
    if let Some(stated) = asks_for_cgroup_v1(lines) {
        return Ok(stated);
    }
    Ok(Distribution::of(fs)?.is_some_and(|row| row.boots_with_cgroup_v1))
}
