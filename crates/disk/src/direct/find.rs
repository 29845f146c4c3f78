//! Lists a disk's filesystems, and joins those of its Linux system into a [`Layout`].

use std::collections::HashMap;
use std::path::Path;

use anyhow::Result;
use nodebake_core::facts;
use nodebake_core::rootfs::mounting::{self, Filesystem, MountSource};
use nodebake_core::rootfs::{Kind, ReadFs};

use super::fat::Fat;
use super::files::ExtFiles;
use super::layout::{ExtMount, ForeignMount, Layout, Volume};
use super::refusal::unsupported;
use crate::partitions::{self, Partition};
use crate::superblock::{self, PartitionKind};
use crate::window::Window;

/// The filesystems that a disk holds.
#[derive(Default)]
struct Volumes {
    ext: Vec<Volume>,
    fat: Vec<Fat>,
    /// Whether any partition is not ext. An fstab source that matches no known filesystem may refer
    /// to such a partition.
    has_foreign: bool,
}

/// A filesystem that this engine can read.
enum Readable<'a> {
    Ext(&'a Volume),
    Fat(&'a Fat),
}

impl Layout {
    pub fn find(disk: &Window, name: &str) -> Result<Self> {
        let volumes = Volumes::list(disk, name)?;
        let mut roots = Vec::new();
        for volume in &volumes.ext {
            volume.check_readable(name)?;
            let layout = Self {
                name: name.to_owned(),
                root: volume.clone(),
                mounts: Vec::new(),
                foreign: Vec::new(),
                covered: Vec::new(),
            };
            if facts::linux::is_root(&ExtFiles::to_read(&layout)?, Path::new("/"))? {
                roots.push(layout);
            }
        }
        let mut layout = mounting::only_root(name, &roots, |layout| layout.root.to_string())?
            .ok_or_else(|| unsupported(name, "has no Linux root on ext4"))?
            .clone();
        let filesystems = volumes.filesystems()?;
        let lines = mounting::lines(&ExtFiles::to_read(&layout)?)?;
        for line in &lines {
            let source_of = mounting::source_of(&line.source, &filesystems);
            layout.add(&line.target, source_of, volumes.has_foreign)?;
        }
        Ok(layout)
    }

    /// Records one line of fstab, which mounts `origin` on `target`.
    fn add(
        &mut self,
        target: &Path,
        source_of: MountSource<Readable>,
        has_foreign: bool,
    ) -> Result<()> {
        let shown = target.display();
        let refusal = |what: &str| unsupported(&self.name, format!("mounts {shown} {what}"));
        if self
            .foreign
            .iter()
            .any(|mount| target.starts_with(&mount.point))
        {
            return Ok(());
        }
        let (point, found) = {
            let tree: &dyn ReadFs = &ExtFiles::to_read(self)?;
            (tree.resolve(target)?, tree.find(target)?)
        };
        match source_of {
            MountSource::Directory(_) => return Err(refusal("from another directory")),
            MountSource::Volume(&Readable::Ext(volume)) => {
                if found.is_none_or(|(_, stat)| stat.kind != Kind::Directory) {
                    return Err(refusal("on a path that is not a directory"));
                }
                if self
                    .volumes()
                    .any(|(_, mounted)| mounted.partition == volume.partition)
                {
                    return Err(refusal("from a filesystem that is also mounted elsewhere"));
                }
                let volume = volume.clone();
                self.mounts.push(ExtMount { point, volume });
            }
            MountSource::Volume(&Readable::Fat(fat)) => {
                let fat = Some(fat.clone());
                self.foreign.push(ForeignMount { point, fat });
            }
            MountSource::Unlisted if has_foreign => {
                self.foreign.push(ForeignMount { point, fat: None })
            }
            MountSource::Unlisted | MountSource::Elsewhere => self.covered.push(point),
        }
        Ok(())
    }
}

impl Volumes {
    fn list(disk: &Window, name: &str) -> Result<Self> {
        let mut volumes = Self::default();
        let partitions =
            partitions::list(disk)?.ok_or_else(|| unsupported(name, "has a damaged GPT"))?;
        // The final `None` tries the whole disk as one filesystem, if no partition is ext.
        for partition in partitions.into_iter().map(Some).chain([None]) {
            let window = match &partition {
                Some(partition) => disk.moved_to(partition.range.clone()),
                None if volumes.ext.is_empty() => disk.clone(),
                None => break,
            };
            let volume = Volume { window, partition };
            match superblock::probe(&volume.window)? {
                PartitionKind::Ext => volumes.ext.push(volume),
                PartitionKind::Other(kind) => {
                    return Err(unsupported(name, format!("has {kind} on {volume}")));
                }
                PartitionKind::Unknown => {
                    volumes.has_foreign = true;
                    if let Some(partition) = volume.partition {
                        volumes.fat.extend(Fat::open(volume.window, partition));
                    }
                }
            }
        }
        Ok(volumes)
    }

    /// The ext filesystems come first, so that one of them wins over a FAT filesystem of its name.
    fn filesystems(&self) -> Result<Vec<Filesystem<Readable<'_>>>> {
        let mut filesystems = Vec::new();
        for volume in &self.ext {
            let superblock = volume.superblock()?;
            let label = String::from_utf8_lossy(superblock.label());
            let partition = volume.partition.as_ref();
            filesystems.push(Readable::Ext(volume).named(superblock.uuid(), &label, partition));
        }
        for fat in &self.fat {
            let uuid = format!("{:08x}", fat.id);
            filesystems.push(Readable::Fat(fat).named(uuid, &fat.label, Some(&fat.partition)));
        }
        Ok(filesystems)
    }
}

impl Readable<'_> {
    /// Describes the filesystem by the names that fstab may use for it.
    fn named(self, uuid: String, label: &str, partition: Option<&Partition>) -> Filesystem<Self> {
        let mut tags = HashMap::from([("UUID".into(), uuid), ("LABEL".into(), label.into())]);
        if let Some(partition) = partition {
            tags.insert("PARTUUID".into(), partition.uuid.clone());
            tags.insert("PARTLABEL".into(), partition.label.clone());
        }
        Filesystem {
            volume: self,
            partition: partition.map(|partition| partition.number),
            mapped_name: None,
            tags,
        }
    }
}
