//! The lock file's format, and how the file is read and written.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result};
use nodebake_core::digest::Digest;
use nodebake_core::error::{bad_input, refuse};
use nodebake_core::plan::PackageSet;
use serde::{Deserialize, Serialize};

use super::migration::{self, PinnedNames};
use crate::fetch::{Downloads, NeededDownload};
use crate::node::locked::{Locked, LockedVersions};
use crate::spec::Spec;

pub const FILE: &str = "nodebake.lock";
/// The current format of the lock file. Format 1 has no `packages`, and formats 1 and 2 have no
/// `versions`.
const VERSION: u64 = 3;
const HEADING: &str = "# Written by nodebake. Commit it; `nodebake fetch --update` renews it.\n";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pins {
    version: u64,
    #[serde(default, skip_serializing_if = "LockedVersions::is_empty")]
    pub(super) versions: LockedVersions,
    /// The digest of each file, by its upstream URL.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub files: BTreeMap<String, Digest>,
    /// The digest of each image, by its name. It is the index's digest where there is one, so it
    /// holds for every platform.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) images: BTreeMap<String, Digest>,
    /// The packages that were chosen, as one set for each request.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub packages: BTreeSet<PackageSet>,
}

#[derive(Deserialize)]
struct Versioned {
    version: u64,
}

impl Default for Pins {
    fn default() -> Self {
        Self {
            version: VERSION,
            versions: LockedVersions::default(),
            files: BTreeMap::new(),
            images: BTreeMap::new(),
            packages: BTreeSet::new(),
        }
    }
}

impl Pins {
    /// Reads a lock file. A missing file has no pins.
    pub fn read(path: &Path) -> Result<Self> {
        if !path.exists() {
            return Ok(Self::default());
        }
        let remedy = "restore it, or run `nodebake fetch --update`";
        Self::parse(&nodebake_core::text::read(path)?, path, remedy)
    }

    pub fn parse(text: &str, path: &Path, remedy: &str) -> Result<Self> {
        let name = path.display();
        let malformed = |error: toml::de::Error| {
            let before = error.span().and_then(|span| text.get(..span.start));
            let line = before.unwrap_or_default().matches('\n').count() + 1;
            bad_input!("{name}:{line}: {}; {remedy}", error.message())
        };
        let Versioned { version } = toml::from_str(text).map_err(malformed)?;
        if !(1..=VERSION).contains(&version) {
            refuse!(
                "{name}: its format is version {version}, not 1 to {VERSION}; upgrade nodebake"
            );
        }
        toml::from_str(text).map_err(malformed)
    }

    /// Brings pins of an earlier format to the present one. It changes no file.
    pub fn migrated(mut self, spec: &Spec) -> Self {
        if self.version < VERSION {
            let pinned = PinnedNames {
                urls: self.files.keys().map(String::as_str).collect(),
                images: self.images.keys().map(String::as_str).collect(),
            };
            self.versions = migration::versions(&pinned, spec);
            self.version = VERSION;
        }
        self
    }

    pub fn to_text(&self) -> Result<String> {
        Ok(toml::to_string(self)?)
    }

    pub fn get(&self, needed: &NeededDownload) -> Option<Digest> {
        match needed {
            NeededDownload::File(_) | NeededDownload::Addon(_) => {
                self.files.get(needed.name()).cloned()
            }
            NeededDownload::Image(pull) => self.images.get(&pull.name).cloned(),
            NeededDownload::Packages(set) => self.packages.contains(set).then(|| set.digest()),
        }
    }

    /// Adds the pinned versions and image names to `locked`, overriding the versions that it has.
    pub fn settle(self, locked: &mut Locked, spec: &Spec) {
        let pins = self.migrated(spec);
        locked.versions.extend(pins.versions);
        locked.images.extend(pins.images.into_keys());
    }

    pub fn of(downloads: &Downloads, versions: LockedVersions) -> Self {
        let mut pins = Self {
            versions,
            ..Self::default()
        };
        for (needed, fetched) in downloads {
            let name = needed.name().to_owned();
            let digest = fetched.digest.clone();
            match needed {
                NeededDownload::File(_) | NeededDownload::Addon(_) => {
                    pins.files.insert(name, digest);
                }
                NeededDownload::Image(_) => {
                    pins.images.insert(name, digest);
                }
                NeededDownload::Packages(set) => {
                    pins.packages.insert(set.clone());
                }
            }
        }
        pins
    }

    /// Adds these pins to the file, keeping what other runs have written meanwhile.
    pub fn add_to(&self, path: &Path, spec: &Spec) -> Result<()> {
        let target = nodebake_core::publish::target_of(path);
        let dir = nodebake_core::publish::parent(&target);
        let folder = File::open(dir).with_context(|| format!("opening {}", dir.display()))?;
        // Some network filesystems cannot lock a folder. The file is replaced atomically either
        // way.
        let _ = folder.lock();
        let mut all = Self::read(path)?.migrated(spec);
        all.versions.extend(self.versions.clone());
        all.files.extend(self.files.clone());
        all.images.extend(self.images.clone());
        all.packages
            .retain(|old| self.packages.iter().all(|new| new.request != old.request));
        all.packages.extend(self.packages.clone());
        all.write(path)
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        let text = format!("{HEADING}{}", self.to_text()?);
        nodebake_core::publish::update_file(path, text.as_bytes())
    }
}
