//! Reads the Contents of an image, and compares two images.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use nodebake_core::contents::{Contents, Disk, Item, Key, Shape};
use nodebake_core::digest::Hasher;
use nodebake_core::error::refuse;
use nodebake_core::facts::Facts;
use nodebake_core::plan::{FileKind, Lines, OnChange};
use nodebake_core::record::Record;
use nodebake_core::rootfs::{ReadFs, Walk};

use super::lines::Comparer;
use super::report::Outcome;

const MAX_FILES: usize = 200_000;

/// Reads the image's packages, the paths that its record lists, and `/etc`.
pub fn read_image(fs: &dyn ReadFs, facts: &Facts) -> Result<Contents<'static>> {
    let mut paths = BTreeSet::new();
    for visited in Walk::below(fs, "/etc")? {
        let name = visited?.real.display().to_string();
        if !Record::is_own(&name, facts.os) {
            paths.insert(name);
        }
        if paths.len() > MAX_FILES {
            refuse!("the image has more files to compare than the limit of {MAX_FILES}");
        }
    }
    let digest = |real: &Path| {
        let mut hasher = Hasher::default();
        fs.copy_out(real, &mut hasher).map(|()| hasher.finish())
    };
    let disk = Disk {
        fs,
        os: facts.os,
        digest: &digest,
    };
    let record = facts.record.as_ref();
    let mut contents = Contents::of_disk(&disk, record, paths.iter().map(String::as_str))?;

    let installed = &facts.installed;
    let node = record.and_then(|record| record.node.as_ref());
    let node = node.map(|node| format!("{} of the cluster {}", node.name, node.cluster));
    let system = format!("{} {}", installed.distribution, installed.release);
    let versions = record.iter().flat_map(|record| &record.versions);
    let packages = installed.packages.iter();
    for (name, lines) in [
        ("the image", Lines::of(node.into_iter().chain([system]))),
        (
            "versions",
            Lines::of(versions.map(|(name, version)| format!("{name} {version}"))),
        ),
        (
            "packages",
            Lines::of(packages.map(|package| format!("{} {}", package.name, package.version))),
        ),
    ] {
        let item = Item::new(None, OnChange::NOTHING, Shape::Lines(Some(lines)));
        contents.items.insert(Key::Setting(name.into()), item);
    }
    Ok(contents)
}

/// If `base` was never baked and `baked` was, marks each file that the bake removed as a secret, so that it is not
/// shown.
fn hide_removed(base: &mut Contents, baked: &Contents) {
    let is_baked = |contents: &Contents| contents.items.values().any(|item| item.step.is_some());
    if is_baked(base) || !is_baked(baked) {
        return;
    }
    for (key, item) in &mut base.items {
        if let Shape::File(file) = &mut item.shape
            && !baked.items.contains_key(key)
        {
            file.kind = FileKind::Secret;
        }
    }
}

impl Comparer<'_> {
    pub fn images(
        &self,
        mut old: Contents<'static>,
        mut new: Contents<'static>,
    ) -> Result<Outcome> {
        hide_removed(&mut old, &new);
        hide_removed(&mut new, &old);
        let compared = self.compare(&old, &new)?;
        let changes = compared
            .differences
            .iter()
            .map(|difference| self.change(difference));
        Ok(Outcome {
            changes: changes.collect::<Result<_>>()?,
            not_compared: compared.not_compared,
            is_blocked: false,
        })
    }
}
