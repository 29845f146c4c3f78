//! The packages that a spec asks for by name, and the files that are chosen for them.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::digest::Digest;

/// The name of the setting that lists the packages which were chosen.
pub const LOCKED_PACKAGES: &str = "locked packages";

/// What a node gets from the repositories of its base.
#[derive(Clone, Default, PartialEq)]
pub enum Packages {
    /// The step that installs them is left out.
    #[default]
    LeftOut,
    /// The packages that the spec names, each perhaps with `=VERSION`.
    Named {
        step: &'static str,
        names: BTreeSet<String>,
    },
    Chosen {
        step: &'static str,
        set: PackageSet,
    },
    /// What a bake would choose, by the lock file. Nothing is to be downloaded or installed.
    Locked {
        set: PackageSet,
    },
}

/// A request and the files that were chosen for it, as the lock file holds them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PackageSet {
    pub request: PackageRequest,
    pub files: Vec<PackageFile>,
}

/// All that decides which files are chosen, besides the repositories' content.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PackageRequest {
    /// The distribution, its release and the architecture, such as `debian 13 amd64`.
    pub system: String,
    /// The digest of the base's package list.
    pub base: Digest,
    pub install: BTreeSet<String>,
    pub hold: BTreeSet<String>,
    pub upgrade: bool,
    pub repositories: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PackageFile {
    pub name: String,
    pub version: String,
    /// The file's URL in the repository itself, whichever mirror serves it.
    pub url: String,
    pub size: u64,
    pub digest: Digest,
}

/// Something that a node needs, and that neither its base nor its Plan has.
#[derive(Clone, Debug, PartialEq)]
pub struct MissingRequirement {
    pub what: String,
    /// The text completes "without it, …".
    pub effect: &'static str,
    pub remedy: Remedy,
    /// Whether the node surely cannot start without it.
    pub is_vital: bool,
}

#[derive(Clone, Debug, PartialEq, derive_more::Display)]
pub enum Remedy {
    #[display("it is in the package {_0}")]
    Package(String),
    #[display("{_0}")]
    Advice(&'static str),
}

impl Packages {
    pub fn chosen(&self) -> &[PackageFile] {
        match self {
            Self::Chosen { set, .. } | Self::Locked { set } => &set.files,
            Self::LeftOut | Self::Named { .. } => &[],
        }
    }
}

impl PackageSet {
    pub fn lines(&self) -> super::Lines {
        let files = self.files.iter();
        files
            .map(|file| (file.name.as_str(), Some(file.version.clone())))
            .collect()
    }

    pub fn digest(&self) -> Digest {
        let digests: String = self.files.iter().map(|file| file.digest.hex()).collect();
        Digest::of(digests)
    }
}

impl PackageFile {
    pub fn file_name(&self) -> &str {
        self.url.rsplit('/').next().unwrap_or_default()
    }
}

impl MissingRequirement {
    pub fn package(&self) -> Option<&String> {
        match &self.remedy {
            Remedy::Package(name) => Some(name),
            Remedy::Advice(_) => None,
        }
    }
}

impl fmt::Display for MissingRequirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}, without which {} ({})",
            self.what, self.effect, self.remedy
        )
    }
}
