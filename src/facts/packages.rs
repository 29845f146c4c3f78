//! The packages that a base has, from its package manager's database.

mod rpm;

use anyhow::{Result, bail};

use super::linux::{os_release, setting};
use crate::platform::Os;
use crate::rootfs::ReadFs;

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
    pub fn unlisted(os: Os) -> Self {
        Self {
            distribution: os.to_string(),
            release: "unknown".into(),
            packages: Vec::new(),
            gap: Some(format!("nodebake cannot list those of {os}")),
        }
    }

    /// Never fails: an unreadable database must not cost the image.
    pub fn read(fs: &dyn ReadFs) -> Self {
        let os_release = os_release(fs).unwrap_or_default();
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
