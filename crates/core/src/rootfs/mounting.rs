//! Which filesystem of a disk is the root, and what its fstab mounts where.
//!
//! An engine lists the filesystems that it sees and does the mounting. The choices are made here, so
//! that both engines see the same tree.

use std::collections::HashMap;
use std::path::Path;

use anyhow::Result;

use super::ReadFs;
use super::fstab::{self, Line, Source};
use crate::error::refuse;

/// A filesystem, and the names that fstab may know it by.
pub struct Filesystem<V> {
    /// What the engine needs in order to mount the filesystem.
    pub volume: V,
    pub partition: Option<u32>,
    /// The name in `/dev/mapper`, if this is a logical volume.
    pub mapped_name: Option<String>,
    /// The values of blkid's tags, such as `UUID` and `PARTLABEL`, and of [`fstab::DM_UUID`].
    pub tags: HashMap<String, String>,
}

/// What a line of fstab mounts.
#[derive(Debug, PartialEq)]
pub enum MountSource<'a, V> {
    Volume(&'a V),
    /// Another directory of the same tree.
    Directory(&'a Path),
    /// A tag or a partition that no listed filesystem has. It may be on the disk all the same, if
    /// the engine cannot list everything.
    Unlisted,
    /// Memory, the network or another disk.
    Elsewhere,
}

/// Picks the root from all the `roots` that were found on `disk`, and refuses a disk with several.
/// `place` says where a root is, for the refusal.
pub fn only_root<'a, R>(
    disk: &str,
    roots: &'a [R],
    place: impl Fn(&R) -> String,
) -> Result<Option<&'a R>> {
    if let [first, second, ..] = roots {
        refuse!(
            "{disk} holds more than one operating system, on {} and {}; use a base with one",
            place(first),
            place(second)
        );
    }
    Ok(roots.first())
}

/// The lines of the fstab in `root` that are to be mounted, in the order in which to mount them.
pub fn lines(root: &dyn ReadFs) -> Result<Vec<Line>> {
    Ok(fstab::mounts(&root.text("/etc/fstab")?.unwrap_or_default()))
}

/// Finds what `source` names. Of two filesystems with one name, the earlier in the list is taken.
pub fn source_of<'a, V>(
    source: &'a Source,
    filesystems: &'a [Filesystem<V>],
) -> MountSource<'a, V> {
    let named = filesystems
        .iter()
        .find(|filesystem| filesystem.is_named_by(source));
    match (source, named) {
        (_, Some(filesystem)) => MountSource::Volume(&filesystem.volume),
        (Source::Bind(dir), None) => MountSource::Directory(dir),
        (Source::Tag(..) | Source::Partition(_), None) => MountSource::Unlisted,
        (Source::Mapped(_) | Source::Elsewhere, None) => MountSource::Elsewhere,
    }
}

impl<V> Filesystem<V> {
    fn is_named_by(&self, source: &Source) -> bool {
        match source {
            Source::Tag(tag, wanted) => self
                .tags
                .get(tag)
                .is_some_and(|own| is_same_value(tag, own, wanted)),
            Source::Partition(number) => self.partition == Some(*number),
            Source::Mapped(name) => self.mapped_name.as_ref() == Some(name),
            Source::Bind(_) | Source::Elsewhere => false,
        }
    }
}

/// A UUID is a number, so the case of its digits and the dashes between them do not count.
fn is_same_value(tag: &str, own: &str, wanted: &str) -> bool {
    if tag.ends_with("UUID") && tag != fstab::DM_UUID {
        let digits = |uuid: &str| uuid.replace('-', "").to_lowercase();
        digits(own) == digits(wanted)
    } else {
        own == wanted
    }
}
