//! The package that holds more modules for one kernel.

use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ModulesPackage {
    /// The name without a release, such as `linux-modules-extra`.
    pub stem: &'static str,
    /// The kernel's release, as the package manager writes it.
    release: String,
}

impl ModulesPackage {
    pub(super) fn new(stem: &'static str, release: &str) -> Self {
        // `uname -r` names a variant such as `+64k` last, where RPM has it in the package's name.
        let release = release.split('+').next().unwrap_or(release).to_owned();
        Self { stem, release }
    }

    /// The same package for the kernel that the package `name` brings, or `None` if it brings no
    /// kernel of this kind.
    pub fn for_kernel_in(&self, name: &str, version: &str) -> Option<Self> {
        let kernel = self.stem.strip_suffix("-modules-extra")?;
        let release = if let Some(release) = name.strip_prefix("linux-image-") {
            let release = release.trim_start_matches("unsigned-");
            let (_, flavour) = self.release.rsplit_once('-')?;
            let is_numbered = release.starts_with(|first: char| first.is_ascii_digit());
            (is_numbered && release.ends_with(flavour)).then(|| release.to_owned())?
        } else {
            let (_, arch) = self.release.rsplit_once('.')?;
            (name.trim_end_matches("-core") == kernel).then(|| format!("{version}.{arch}"))?
        };
        Some(Self {
            stem: self.stem,
            release,
        })
    }

    /// The numbers of the release, by which boot loaders choose the newest kernel.
    pub fn numbers(&self) -> Vec<u64> {
        // The distribution's tag would make 55.el10 newer than 55.9.1.el10.
        let numbered = self.release.split(char::is_alphabetic).next();
        let runs = numbered.unwrap_or_default().split(['.', '-', '_']);
        runs.filter_map(|digits| digits.parse().ok()).collect()
    }
}

/// The name by which apt or dnf is asked for it.
impl fmt::Display for ModulesPackage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.stem, self.release)
    }
}
