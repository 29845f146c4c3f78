//! The packages that a base has, from its package manager's database.

mod package;
pub mod rpm;

use std::collections::BTreeSet;

use anyhow::{Context, Result};

pub use self::package::{Package, SourcePackage};
use super::distributions::{Distribution, ImageLabel};
use super::os_release::OsRelease;
use super::unit_names::Units;
use crate::digest::Digest;
use crate::platform::Os;
use crate::rootfs::ReadFs;

pub const DPKG_STATUS: &str = "/var/lib/dpkg/status";

#[derive(Debug, PartialEq, Eq)]
pub struct Installed {
    pub distribution: String,
    pub release: String,
    /// The distribution's row in the table, if it has one.
    pub row: Option<&'static Distribution>,
    pub packages: Vec<Package>,
    /// Why the packages could not be listed.
    pub gap: Option<String>,
    /// The `VERSION_CODENAME` of os-release, such as `noble`.
    pub codename: Option<String>,
    /// The systemd units, or `None` if they could not be listed.
    pub units: Option<Units>,
    /// The Go programs beside the packages, if the image was searched for them.
    pub go_programs: Option<crate::go::FoundPrograms>,
}

impl Installed {
    pub fn unlisted(os: Os) -> Self {
        Self {
            distribution: os.to_string(),
            release: "unknown".into(),
            row: None,
            packages: Vec::new(),
            gap: Some(format!("nodebake cannot list those of {os}")),
            codename: None,
            units: None,
            go_programs: None,
        }
    }

    /// Lists the installed packages. This never fails, as an unreadable database must not stop a
    /// bake.
    pub fn read(fs: &dyn ReadFs) -> Self {
        let os_release = OsRelease::read(fs).ok();
        let field = |key, default| {
            (os_release.as_ref().and_then(|release| release.get(key)))
                .unwrap_or(default)
                .to_owned()
        };
        let (packages, gap) = match packages(fs) {
            Ok(packages) => (packages, None),
            Err(error) => (Vec::new(), Some(format!("{error:#}"))),
        };
        Self {
            distribution: field("ID", "linux"),
            release: field("VERSION_ID", "unknown"),
            row: Distribution::of(fs).ok().flatten(),
            packages,
            gap,
            codename: Some(field("VERSION_CODENAME", "")).filter(|name| !name.is_empty()),
            units: Units::read(fs).ok(),
            go_programs: None,
        }
    }

    /// What image-builder calls this system.
    pub fn image_label(&self) -> ImageLabel {
        ImageLabel::new(&self.distribution, &self.release, self.row)
    }

    pub fn find(&self, name: &str) -> Option<&Package> {
        self.packages.iter().find(|package| package.name == name)
    }

    /// Whether `wanted`, which is `NAME` or `NAME=VERSION`, is there. An RPM's release may be left out.
    pub fn has(&self, wanted: &str) -> bool {
        self.packages
            .iter()
            .any(|package| match wanted.split_once('=') {
                None => {
                    package.name == wanted || package.provides.iter().any(|name| name == wanted)
                }
                Some((name, version)) if package.kind == "rpm" => {
                    let version = version.rsplit(':').next().unwrap_or(version);
                    package.name == name
                        && format!("{}-", package.version).starts_with(&format!("{version}-"))
                }
                Some((name, version)) => package.name == name && package.version == version,
            })
    }

    /// A digest of the package list. Bases with the same digest need the same packages.
    pub fn digest(&self) -> Digest {
        let line =
            |package: &Package| format!("{} {} {}\n", package.name, package.version, package.arch);
        let lines: BTreeSet<_> = self.packages.iter().map(line).collect();
        Digest::of(lines.into_iter().collect::<String>())
    }
}

fn packages(fs: &dyn ReadFs) -> Result<Vec<Package>> {
    if let Some(status) = fs.text(DPKG_STATUS)? {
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
    rpm::packages(fs)?
        .context("nodebake reads only the databases of dpkg, apk, and rpm 4.16 or later")
}

fn field<'a>(stanza: &'a str, key: &str) -> Option<&'a str> {
    stanza
        .lines()
        .find_map(|line| line.strip_prefix(key))
        .map(str::trim)
}

fn package(kind: &'static str, stanza: &str, keys: [&str; 3]) -> Option<Package> {
    let [name, version, arch] = keys.map(|key| field(stanza, key).map(str::to_owned));
    let provides = field(stanza, "Provides:")
        .into_iter()
        .flat_map(|list| list.split(','));
    let version = version?;
    // dpkg writes `NAME` or `NAME (VERSION)`, and apk only a name.
    let source = field(stanza, "Source:").or(field(stanza, "o:"));
    let source = source.map(|source| {
        let (name, own_version) = source.split_once(" (").unwrap_or((source, &version));
        SourcePackage {
            name: name.to_owned(),
            version: own_version.trim_end_matches(')').to_owned(),
        }
    });
    Some(Package {
        provides: provides
            .filter_map(|item| Some(item.split_whitespace().next()?.into()))
            .collect(),
        kind,
        name: name?,
        version,
        epoch: None,
        arch: arch?,
        source,
        vendor: field(stanza, "Maintainer:").map(str::to_owned),
        module: None,
    })
}
