//! The files and directories that a user's flags and fields name.

use serde_json::Value;

use super::Overrides;
use super::constraints::{self, Constraint};

/// A flag whose name has one of these endings reads a path, even if no constraint says so.
const READING_SUFFIXES: [&str; 8] = [
    "file",
    "kubeconfig",
    "-certificate",
    "-authority",
    "-key",
    "-dir",
    "-filepath-nfs",
    "-filepath-hostpath",
];

/// The kernel or the base provides the files that these flags name, or the kubelet makes them.
const OF_THE_MACHINE: [&str; 4] = ["boot-id-file", "machine-id-file", "lock-file", "log-file"];

pub struct NamedPath {
    pub path: String,
    pub usage: Use,
    /// The keys of the setting that names the path, below the node's settings.
    pub keys: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Use {
    ReadsFile,
    ReadsDirectory,
    WritesDirectory,
}

impl NamedPath {
    /// Judges a flag of any program by its name alone. Returns `None` unless the flag names an absolute path.
    pub fn of_flag(name: &str, value: &str, keys: [&str; 3]) -> Option<Self> {
        let usage = match READING_SUFFIXES.iter().find(|end| name.ends_with(*end))? {
            &"-dir" => Use::ReadsDirectory,
            _ => Use::ReadsFile,
        };
        Self::new(value, usage, &keys)
    }

    pub fn new(path: &str, usage: Use, keys: &[&str]) -> Option<Self> {
        let is_on_disk = path.starts_with('/') && !path.starts_with("/dev/") && path != "/";
        is_on_disk.then(|| Self {
            path: path.trim_end_matches('/').to_owned(),
            usage,
            keys: keys.iter().map(ToString::to_string).collect(),
        })
    }
}

impl Overrides<'_> {
    pub fn named_paths(&self) -> Vec<NamedPath> {
        let section = self.component.section();
        let mut found = Vec::new();
        for (name, flag) in &self.flags {
            let keys = [section, "extraArgs", &flag.written];
            let is_about_a_path = |constraint: &&Constraint| {
                matches!(
                    constraint,
                    Constraint::Reads | Constraint::WritesIn | Constraint::WritesBeside
                )
            };
            let constraint = constraints::of(self.component, name).find(is_about_a_path);
            for value in flag
                .values
                .iter()
                .flatten()
                .flat_map(|value| value.split([',', ':']))
            {
                let beside = value.rsplit_once('/').unwrap_or_default().0;
                found.extend(match constraint {
                    Some(Constraint::WritesIn) => {
                        NamedPath::new(value, Use::WritesDirectory, &keys)
                    }
                    Some(Constraint::WritesBeside) if value.starts_with("/dev/") => None,
                    Some(Constraint::WritesBeside) => {
                        NamedPath::new(beside, Use::WritesDirectory, &keys)
                    }
                    Some(_) => NamedPath::new(value, Use::ReadsFile, &keys),
                    None if OF_THE_MACHINE.contains(&name.as_str()) => None,
                    None => NamedPath::of_flag(name, value, keys),
                });
            }
        }
        let mut pending = vec![(vec![section.to_owned(), "config".to_owned()], &self.config)];
        while let Some((keys, value)) = pending.pop() {
            let below = |key: String, value| ([keys.clone(), vec![key]].concat(), value);
            match value {
                Value::Object(map) => {
                    pending.extend(map.iter().map(|(key, child)| below(key.clone(), child)))
                }
                Value::Array(items) => pending.extend(
                    items
                        .iter()
                        .enumerate()
                        .map(|(index, item)| below(index.to_string(), item)),
                ),
                Value::String(path)
                    if keys
                        .last()
                        .is_some_and(|key| key.ends_with("File") || key == "kubeconfig") =>
                {
                    found.extend(NamedPath::new(
                        path,
                        Use::ReadsFile,
                        &keys.iter().map(String::as_str).collect::<Vec<_>>(),
                    ));
                }
                _ => {}
            }
        }
        found
    }
}
