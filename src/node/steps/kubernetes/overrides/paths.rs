//! The files and directories that a user's flags and fields name.

use serde_json::Value;

use super::Overrides;
use super::ties::{self, Tie};

/// Besides the flags that the ties list, those whose names end so read a file.
const READING: [&str; 8] = [
    "file",
    "kubeconfig",
    "-certificate",
    "-authority",
    "-key",
    "-dir",
    "-filepath-nfs",
    "-filepath-hostpath",
];

/// A node's kernel or its base provides these, or the kubelet makes them.
const OF_THE_MACHINE: [&str; 4] = ["boot-id-file", "machine-id-file", "lock-file", "log-file"];

pub struct NamedPath {
    pub path: String,
    pub usage: Use,
    /// Below the node's settings.
    pub keys: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Use {
    ReadsFile,
    ReadsDirectory,
    WritesDirectory,
}

impl NamedPath {
    /// For a flag of any program, by its name alone. `None` unless it names an absolute path.
    pub fn of_flag(name: &str, value: &str, keys: [&str; 3]) -> Option<Self> {
        let usage = match READING.iter().find(|end| name.ends_with(*end))? {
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
            let is_about_a_path =
                |tie: &&Tie| matches!(tie, Tie::Reads | Tie::WritesIn | Tie::WritesBeside);
            let tie = ties::of(self.component, name).find(is_about_a_path);
            for value in flag
                .values
                .iter()
                .flatten()
                .flat_map(|value| value.split([',', ':']))
            {
                let beside = value.rsplit_once('/').unwrap_or_default().0;
                found.extend(match tie {
                    Some(Tie::WritesIn) => NamedPath::new(value, Use::WritesDirectory, &keys),
                    Some(Tie::WritesBeside) if value.starts_with("/dev/") => None,
                    Some(Tie::WritesBeside) => NamedPath::new(beside, Use::WritesDirectory, &keys),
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
