//! The packages that a base has, from its package manager's database.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Result, bail};

use super::rpm;
use crate::facts::linux::setting;
use crate::platform::Os;
use crate::rootfs::ReadFs;

/// What each output of a bake had installed when it was last looked at.
#[derive(Default)]
pub struct Inventory(Mutex<HashMap<usize, Arc<Installed>>>);

impl Inventory {
    pub fn observe(&self, outputs: &[usize], fs: &dyn ReadFs) {
        let installed = Arc::new(Installed::read(fs));
        let mut seen = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        seen.extend(outputs.iter().map(|index| (*index, Arc::clone(&installed))));
    }

    pub fn of(&self, output: usize, os: Os) -> Arc<Installed> {
        let seen = self
            .0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .get(&output)
            .cloned();
        seen.unwrap_or_else(|| {
            let gap = Some(format!("nodebake cannot list those of {os}"));
            Arc::new(Installed {
                distribution: os.to_string(),
                release: "unknown".into(),
                packages: Vec::new(),
                gap,
            })
        })
    }
}

pub struct Installed {
    pub distribution: String,
    pub release: String,
    pub packages: Vec<Package>,
    /// Why the packages could not be listed.
    pub gap: Option<String>,
}

#[derive(Debug, PartialEq)]
pub struct Package {
    /// The type in its package URL.
    pub kind: &'static str,
    pub name: String,
    pub version: String,
    /// RPM keeps it apart from the version.
    pub epoch: Option<u32>,
    pub arch: String,
}

impl Installed {
    /// Never fails: an unreadable database must not cost the image.
    fn read(fs: &dyn ReadFs) -> Self {
        let os_release = ["/etc/os-release", "/usr/lib/os-release"]
            .into_iter()
            .find_map(|path| fs.text(path).ok()?)
            .unwrap_or_default();
        let (packages, gap) = match packages(fs) {
            Ok(packages) => (packages, None),
            Err(error) => (Vec::new(), Some(format!("{error:#}"))),
        };
        Self {
            distribution: setting(&os_release, "ID").unwrap_or("linux").to_owned(),
            release: setting(&os_release, "VERSION_ID")
                .unwrap_or("unknown")
                .to_owned(),
            packages,
            gap,
        }
    }
}

fn packages(fs: &dyn ReadFs) -> Result<Vec<Package>> {
    if let Some(status) = fs.text("/var/lib/dpkg/status")? {
        let is_installed = |stanza: &&str| {
            field(stanza, "Status:").is_some_and(|status| status.ends_with(" installed"))
        };
        let stanzas = status.split("\n\n").filter(is_installed);
        return Ok(stanzas
            .filter_map(|stanza| package("deb", stanza, ["Package:", "Version:", "Architecture:"]))
            .collect());
    }
    if let Some(installed) = fs.text("/lib/apk/db/installed")? {
        return Ok(installed
            .split("\n\n")
            .filter_map(|stanza| package("apk", stanza, ["P:", "V:", "A:"]))
            .collect());
    }
    for path in [
        "/usr/lib/sysimage/rpm/rpmdb.sqlite",
        "/var/lib/rpm/rpmdb.sqlite",
    ] {
        if let Some((real, _)) = fs.find(path)? {
            return rpm::packages(fs, &real);
        }
    }
    bail!("nodebake reads only the databases of dpkg, apk, and rpm 4.16 or later")
}

fn field<'a>(stanza: &'a str, key: &str) -> Option<&'a str> {
    stanza
        .lines()
        .find_map(|line| line.strip_prefix(key))
        .map(str::trim)
}

fn package(kind: &'static str, stanza: &str, keys: [&str; 3]) -> Option<Package> {
    let [name, version, arch] = keys.map(|key| field(stanza, key).map(str::to_owned));
    Some(Package {
        kind,
        name: name?,
        version: version?,
        epoch: None,
        arch: arch?,
    })
}
