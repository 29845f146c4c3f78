//! What differs between two lock files, in the words of a user: what moved, came and went.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use nodebake_core::digest::Digest;
use nodebake_core::oci::ImageName;
use serde::Serialize;

use super::pins::Pins;
use crate::fetch::released::ReleasedFile;

/// A change to the pins of one thing, such as a program or a package.
#[derive(Serialize)]
pub struct Change {
    kind: &'static str,
    name: String,
    /// The versions or digests that are no longer pinned.
    from: Vec<String>,
    /// Those that are newly pinned.
    to: Vec<String>,
}

/// A released file that the server now has with other bytes than the lock file records.
pub struct Replaced {
    pub url: String,
    pub pinned: Digest,
    pub served: Digest,
}

/// The pinned values of each thing, by its kind and its name.
type Values = BTreeMap<(&'static str, String), BTreeSet<String>>;

pub fn changes(old: &Pins, new: &Pins) -> Vec<Change> {
    let old = values(old);
    let new = values(new);
    let none = BTreeSet::new();
    let things: BTreeSet<_> = old.keys().chain(new.keys()).collect();
    let changes = things.into_iter().map(|thing| {
        let before = old.get(thing).unwrap_or(&none);
        let after = new.get(thing).unwrap_or(&none);
        let (kind, name) = thing.clone();
        Change {
            kind,
            name,
            from: before.difference(after).cloned().collect(),
            to: after.difference(before).cloned().collect(),
        }
    });
    changes
        .filter(|change| !change.from.is_empty() || !change.to.is_empty())
        .collect()
}

/// A release's programs and a package's file are published once. A base, a tag or an add-on's URL
/// may rightly get new content.
pub fn replaced_releases(old: &Pins, new: &Pins) -> Vec<Replaced> {
    let old = released(old);
    let replaced = released(new).into_iter().filter_map(|(url, served)| {
        let pinned = *old.get(url)?;
        (pinned != served && pinned.algorithm() == served.algorithm()).then(|| Replaced {
            url: url.to_owned(),
            pinned: pinned.clone(),
            served: served.clone(),
        })
    });
    replaced.collect()
}

fn released(pins: &Pins) -> BTreeMap<&str, &Digest> {
    let files = (pins.files.iter()).filter(|(url, _)| ReleasedFile::parse(url).is_some());
    let packages = pins.packages.iter().flat_map(|set| &set.files);
    let packages = packages.map(|file| (&file.url, &file.digest));
    let all = files.chain(packages);
    all.map(|(url, digest)| (url.as_str(), digest)).collect()
}

/// Names each thing without its version, so that a new version shows as one move.
fn values(pins: &Pins) -> Values {
    let mut values = Values::new();
    let mut add = |kind, name: String, value: String| {
        values.entry((kind, name)).or_default().insert(value);
    };
    for (name, version) in pins.versions.all() {
        add("version", name, version.to_owned());
    }
    for (url, digest) in &pins.files {
        match ReleasedFile::parse(url) {
            Some(file) => add(
                "file",
                file.in_version("*").url(),
                format!("v{}", file.version),
            ),
            None => add("file", url.clone(), digest.to_string()),
        }
    }
    for (name, digest) in &pins.images {
        let name = ImageName(name.clone());
        let repository = format!("{}/{}", name.registry(), name.repository());
        let tag = name.tag().map(|tag| format!("{tag}@"));
        let value = format!("{}{digest}", tag.unwrap_or_default());
        add("image", repository, value);
    }
    for set in &pins.packages {
        for file in &set.files {
            let name = format!("{} for {}", file.name, set.request.system);
            add("package", name, file.version.clone());
        }
    }
    values
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = &self.name;
        let from = self.from.join(", ");
        let to = self.to.join(", ");
        match (self.from.is_empty(), self.to.is_empty()) {
            (true, _) => write!(f, "added {name}: {to}"),
            (_, true) => write!(f, "dropped {name}: {from}"),
            _ => write!(f, "moved {name}: {from} -> {to}"),
        }
    }
}
