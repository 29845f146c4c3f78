//! The names of the systemd units that a system has.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::Result;

use super::units::UNIT_DIRS;
use crate::rootfs::{Kind, ReadFs};

/// The administrator's folder, whose entries hide those of the others.
pub const LOCAL_UNITS: &str = "/etc/systemd/system";

/// What a link leads to if it masks a unit.
pub const MASK: &str = "/dev/null";

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Units {
    /// The units that packages bring, with a service for each init script.
    packaged: BTreeSet<String>,
    local: BTreeMap<String, LocalUnit>,
}

/// An entry of [`LOCAL_UNITS`].
#[derive(Debug, PartialEq, Eq)]
pub enum LocalUnit {
    /// The unit's own file, or a link to it.
    Definition,
    Mask,
    /// A second name for the unit of this name.
    Alias(String),
}

impl Units {
    pub fn read(fs: &dyn ReadFs) -> Result<Self> {
        let mut units = Self::default();
        for dir in UNIT_DIRS.into_iter().filter(|dir| *dir != LOCAL_UNITS) {
            units.packaged.extend(fs.entries(dir)?.iter().map(name_of));
        }
        for script in fs.entries("/etc/init.d")? {
            let name = name_of(&script);
            (units.packaged).insert(format!("{}.service", name.trim_end_matches(".sh")));
        }
        for path in fs.entries(LOCAL_UNITS)? {
            let unit = local_unit(fs, &path)?;
            units.local.extend(unit.map(|unit| (name_of(&path), unit)));
        }
        Ok(units)
    }

    /// Whether a file of this name defines a unit, even one that is masked.
    pub fn has(&self, name: &str) -> bool {
        let is_local = self
            .local(name)
            .is_some_and(|unit| *unit != LocalUnit::Mask);
        is_local || self.packaged.contains(name)
    }

    pub fn local(&self, name: &str) -> Option<&LocalUnit> {
        self.local.get(name)
    }
}

fn name_of(path: impl AsRef<Path>) -> String {
    let name = path.as_ref().file_name().unwrap_or_default();
    name.to_string_lossy().into_owned()
}

fn local_unit(fs: &dyn ReadFs, path: &Path) -> Result<Option<LocalUnit>> {
    let Some(stat) = fs.stat(path)? else {
        return Ok(None);
    };
    Ok(match stat.kind {
        Kind::File if stat.size == 0 => Some(LocalUnit::Mask),
        Kind::File => Some(LocalUnit::Definition),
        Kind::Link => Some(match fs.read_link(path)? {
            target if target == Path::new(MASK) => LocalUnit::Mask,
            target if target.file_name() == path.file_name() => LocalUnit::Definition,
            target => LocalUnit::Alias(name_of(target)),
        }),
        Kind::Directory | Kind::Other => None,
    })
}
