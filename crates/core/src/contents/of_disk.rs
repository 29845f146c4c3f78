//! The Contents that are found on a disk, or in a directory.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;

use super::item::{Body, Contents, File, Item, Key, Shape};
use super::script_changes::ScriptChanges;
use crate::digest::Digest;
use crate::plan::{Access, FileKind, OnChange};
use crate::platform::Os;
use crate::record::Record;
use crate::rootfs::{Acl, Kind, ReadFs, Stat};

/// A larger file is known by its digest alone.
const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_TOTAL_BYTES: u64 = 256 << 20;

pub struct Disk<'a> {
    pub fs: &'a dyn ReadFs,
    pub os: Os,
    /// Gives the digest of the regular file at a real path.
    pub digest: &'a dyn Fn(&Path) -> Result<Digest>,
}

impl Contents<'_> {
    /// What is at `paths` and at the paths of the disk's `record`, with the settings of that record.
    pub fn of_disk<'p>(
        disk: &Disk,
        record: Option<&Record>,
        paths: impl Iterator<Item = &'p str>,
    ) -> Result<Self> {
        let recorded = record
            .map(|record| Self::of_record(record, disk.os))
            .transpose()?;
        let mut contents = Self::default();
        let mut bytes_left = MAX_TOTAL_BYTES;
        let mut seen = BTreeSet::new();
        let unrecorded = paths.map(|path| (Key::Path(path.to_owned()), None));
        let recorded = recorded.unwrap_or_default().items.into_iter();
        for (key, recorded) in recorded
            .map(|(key, item)| (key, Some(item)))
            .chain(unrecorded)
        {
            let Key::Path(path) = &key else {
                contents.items.extend(recorded.map(|item| (key, item)));
                continue;
            };
            // An overlay's record, or that of an earlier release, has paths that lead through links.
            let real = disk.fs.resolve_parent(path)?;
            let name = match disk.os {
                Os::Linux => real.to_string_lossy().into_owned(),
                Os::Windows => path.clone(),
            };
            if !seen.insert(name.clone()) {
                continue;
            }
            let Some(stat) = disk.fs.stat_if_reachable(&real)? else {
                continue;
            };
            let kind = recorded.as_ref().and_then(Item::file).map(|file| file.kind);
            let shape = disk.shape(&real, stat, kind, &mut bytes_left)?;
            let item = match recorded {
                Some(recorded) => Item { shape, ..recorded },
                None => Item::new(None, OnChange::NOTHING, shape),
            };
            contents.items.insert(Key::Path(name), item);
        }
        if let Some(record) = record {
            ScriptChanges::discount(disk.fs, record, &mut contents)?;
        }
        Ok(contents)
    }
}

impl Disk<'_> {
    /// Reads what is at `real`. A file with no recorded `kind` counts as a secret if its mode keeps others from reading
    /// it.
    fn shape(
        &self,
        real: &Path,
        stat: Stat,
        kind: Option<FileKind>,
        bytes_left: &mut u64,
    ) -> Result<Shape<'static>> {
        Ok(match stat.kind {
            Kind::Directory => Shape::Directory(self.access(real, stat)?),
            Kind::Link => Shape::Link(self.fs.read_link(real)?.to_string_lossy().into_owned()),
            Kind::Other => Shape::Special,
            Kind::File => {
                let body = if stat.size <= MAX_FILE_BYTES.min(*bytes_left) {
                    *bytes_left -= stat.size;
                    Body::Found(self.fs.read_at(real, 0, stat.size as usize)?)
                } else {
                    Body::Digest((self.digest)(real)?)
                };
                let by_mode = match stat.mode & 0o004 {
                    0 => FileKind::Secret,
                    _ => FileKind::Configuration,
                };
                Shape::File(File {
                    access: self.access(real, stat)?,
                    kind: kind.unwrap_or(by_mode),
                    syntax: None,
                    body,
                })
            }
        })
    }

    fn access(&self, real: &Path, stat: Stat) -> Result<Option<Access>> {
        let is_linux = self.os == Os::Linux;
        is_linux
            .then(|| Self::linux_access(self.fs, real, stat))
            .transpose()
    }

    /// Reads a path's owner, mode and readers. If its ACL does more than add readers, the ACL's text is returned as the
    /// only reader.
    pub fn linux_access(fs: &dyn ReadFs, real: &Path, stat: Stat) -> Result<Access> {
        let mut access = Access {
            uid: stat.uid,
            gid: stat.gid,
            ..Access::root(stat.mode)
        };
        if let Some(acl) = fs.acl(real)? {
            let mut with_readers = Acl::from_mode(acl.own_mode());
            for uid in acl.readers() {
                with_readers.add_reader(uid, stat.kind == Kind::Directory);
            }
            if with_readers == acl {
                access.mode = stat.mode & 0o7000 | acl.own_mode();
                access.readers = acl.readers().map(|uid| uid.to_string()).collect();
                access.readers.sort();
            } else {
                access.readers = vec![acl.to_string()];
            }
        }
        Ok(access)
    }
}
