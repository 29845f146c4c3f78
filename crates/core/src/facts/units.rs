//! systemd's units and drop-ins, read by systemd's own rules.
//!
//! What an image has below `/run` does not count, because systemd mounts an empty filesystem there before it reads a unit.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;

use crate::rootfs::ReadFs;

/// The folders of units. A file in an earlier folder hides a file of the same name in a later one.
pub const UNIT_DIRS: [&str; 6] = [
    "/etc/systemd/system.control",
    "/etc/systemd/system",
    "/etc/systemd/system.attached",
    "/usr/local/lib/systemd/system",
    "/usr/lib/systemd/system",
    "/lib/systemd/system",
];
const BOOT_TARGETS: [&str; 4] = ["multi-user", "basic", "sysinit", "network-online"];

/// The settings that decide whether a service runs, what it runs, and as whom. Each is a prefix of keys.
const DECISIVE_KEYS: [&str; 9] = [
    "Assert",
    "Condition",
    "DynamicUser",
    "ExecCondition",
    "PrivateNetwork",
    "RootDirectory",
    "RootImage",
    "Type",
    "User",
];

/// What systemd finds under a unit's name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum UnitFile {
    Absent,
    /// The file at this path is empty, or a link to `/dev/null`.
    Masked(String),
    Present(String),
}

pub fn find(fs: &dyn ReadFs, unit: &str) -> Result<UnitFile> {
    for path in UNIT_DIRS.map(|dir| format!("{dir}/{unit}")) {
        if fs.resolve(&path)? == Path::new("/dev/null") {
            return Ok(UnitFile::Masked(path));
        }
        match fs.find(&path)? {
            Some((_, stat)) if stat.size == 0 => return Ok(UnitFile::Masked(path)),
            Some(_) => return Ok(UnitFile::Present(path)),
            None => {}
        }
    }
    Ok(UnitFile::Absent)
}

pub fn is_installed(fs: &dyn ReadFs, unit: &str) -> Result<bool> {
    Ok(matches!(find(fs, unit)?, UnitFile::Present(_)))
}

pub fn is_enabled(fs: &dyn ReadFs, unit: &str) -> Result<bool> {
    if !is_installed(fs, unit)? {
        return Ok(false);
    }
    for dir in UNIT_DIRS {
        for target in BOOT_TARGETS {
            if fs.exists(format!("{dir}/{target}.target.wants/{unit}"))? {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

/// The `KEY=value` lines of a unit's `[Unit]` and `[Service]` sections, in order.
pub fn assignments(text: &str) -> Vec<(String, String)> {
    let lines = text.lines().map(str::trim);
    let lines: Vec<_> = lines.filter(|line| !line.starts_with(['#', ';'])).collect();
    let mut found = Vec::new();
    let mut is_read = false;
    for line in lines.join("\n").replace("\\\n", " ").lines() {
        if line.starts_with('[') {
            is_read = ["[Unit]", "[Service]"].contains(&line);
        } else if let Some((key, value)) = line.split_once('=').filter(|_| is_read) {
            found.push((key.trim().to_owned(), value.trim().to_owned()));
        }
    }
    found
}

/// The text of the drop-ins of all services, by path. A masked drop-in has an empty text.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DropIns(BTreeMap<String, String>);

/// A setting by which a drop-in changes whether a service runs, what it runs, or as whom.
pub struct Takeover<'a> {
    pub path: &'a str,
    pub key: String,
}

impl DropIns {
    pub fn read(fs: &dyn ReadFs) -> Result<Self> {
        let name_of = |path: &Path| Some(path.file_name()?.to_str()?.to_owned());
        let mut drop_ins = Self::default();
        for dir in UNIT_DIRS {
            let folders = fs.entries(dir)?;
            let folders = folders.iter().filter_map(|path| name_of(path));
            for folder in folders.filter(|name| name.ends_with("service.d")) {
                for file in fs.entries(format!("{dir}/{folder}"))? {
                    let name = name_of(&file).unwrap_or_default();
                    let path = format!("{dir}/{folder}/{name}");
                    if is_drop_in(&path) {
                        drop_ins.put(&path, &fs.text(file)?.unwrap_or_default());
                    }
                }
            }
        }
        Ok(drop_ins)
    }

    /// Adds or replaces a file. A path that is not a drop-in's is ignored.
    pub fn put(&mut self, path: &str, text: &str) {
        if is_drop_in(path) {
            self.0.insert(path.to_owned(), text.to_owned());
        }
    }

    /// The path and text of each drop-in that applies to a service, in the order in which systemd reads them.
    pub fn of(&self, unit: &str) -> Vec<(&str, &str)> {
        let prefixes = unit.rmatch_indices('-');
        let prefixes = prefixes.map(|(dash, _)| format!("{}-.service", &unit[..dash]));
        let names: Vec<_> = std::iter::once(unit.to_owned()).chain(prefixes).collect();
        let mut folders = Vec::new();
        for dir in UNIT_DIRS {
            folders.extend(names.iter().map(|name| format!("{dir}/{name}.d/")));
        }
        folders.extend(UNIT_DIRS.map(|dir| format!("{dir}/service.d/")));
        let mut by_name = BTreeMap::new();
        for folder in folders {
            for (path, text) in &self.0 {
                if let Some(name) = path.strip_prefix(&folder) {
                    by_name.entry(name).or_insert((&**path, &**text));
                }
            }
        }
        by_name.into_values().collect()
    }

    /// The takeovers of a service that no later drop-in takes back.
    pub fn takeovers(&self, unit: &str) -> Vec<Takeover<'_>> {
        let mut found: Vec<Takeover> = Vec::new();
        for (path, text) in self.of(unit) {
            for (key, value) in assignments(text) {
                let family = DECISIVE_KEYS.iter().find(|start| key.starts_with(**start));
                let is_default = ["", "no", "false", "root"].contains(&&*value);
                let is_a_condition = key.starts_with("Condition") || key.starts_with("Assert");
                // An empty value drops the earlier values, and an empty condition drops those of all conditions.
                if value.is_empty() {
                    let is_dropped = |earlier: &str| match family {
                        Some(start) => earlier.starts_with(start),
                        None => earlier == key,
                    };
                    found.retain(|earlier| !is_dropped(&earlier.key));
                }
                let takes_over = match &*key {
                    "ExecStart" => true,
                    "EnvironmentFile" => value.is_empty(),
                    _ if is_a_condition => !value.is_empty(),
                    _ => family.is_some() && !is_default,
                };
                let is_known = |known: &Takeover| known.path == path && known.key == key;
                if takes_over && !found.iter().any(is_known) {
                    found.push(Takeover { path, key });
                }
            }
        }
        found
    }
}

fn is_drop_in(path: &str) -> bool {
    path.rsplit_once('/').is_some_and(|(folder, name)| {
        folder.ends_with("service.d") && name.ends_with(".conf") && !name.starts_with('.')
    })
}
