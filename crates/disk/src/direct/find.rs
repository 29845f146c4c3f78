//! Finds the Linux root, and the other filesystems that its fstab mounts.

use std::path::Path;

use anyhow::Result;
use nodebake_core::error::refuse;
use nodebake_core::facts;
use nodebake_core::rootfs::fstab::{self, Line, Source};
use nodebake_core::rootfs::{Kind, ReadFs};

use super::fat::Fat;
use super::files::ExtFiles;
use super::layout::{ExtMount, ForeignMount, Layout, Volume};
use super::refusal::unsupported;
use crate::partitions;
use crate::superblock::{self, PartitionKind};
use crate::window::Window;

impl Layout {
    pub fn find(disk: &Window, name: &str) -> Result<Self> {
        let (volumes, others) = volumes(disk, name)?;
        let mut roots = Vec::new();
        for volume in &volumes {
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
        let mut layout = match roots.as_slice() {
            [] => return Err(unsupported(name, "has no Linux root on ext4")),
            [only] => only.clone(),
            [first, second, ..] => refuse!(
                "{name} holds more than one operating system, on {} and {}; use a base with one",
                first.root,
                second.root
            ),
        };
        let text = <dyn ReadFs>::text(&ExtFiles::to_read(&layout)?, "/etc/fstab")?;
        for line in fstab::mounts(&text.unwrap_or_default()) {
            layout.add(&line, &volumes, &others)?;
        }
        Ok(layout)
    }

    fn add(&mut self, line: &Line, volumes: &[Volume], others: &[Option<Fat>]) -> Result<()> {
        let shown = line.target.display();
        let refusal = |what: &str| unsupported(&self.name, format!("mounts {shown} {what}"));
        if self
            .foreign
            .iter()
            .any(|mount| line.target.starts_with(&mount.point))
        {
            return Ok(());
        }
        let (target, found) = {
            let tree: &dyn ReadFs = &ExtFiles::to_read(self)?;
            (tree.resolve(&line.target)?, tree.find(&line.target)?)
        };
        let mut named = None;
        for volume in volumes {
            named = named.or(volume.is(&line.source)?.then_some(volume));
        }
        match (&line.source, named) {
            (Source::Bind(_), _) => return Err(refusal("from another directory")),
            (_, Some(volume)) => {
                if found.is_none_or(|(_, stat)| stat.kind != Kind::Directory) {
                    return Err(refusal("where there is no directory"));
                }
                if self
                    .volumes()
                    .any(|(_, mounted)| mounted.partition == volume.partition)
                {
                    return Err(refusal("from a filesystem that is also mounted elsewhere"));
                }
                self.mounts.push(ExtMount {
                    point: target,
                    volume: volume.clone(),
                });
            }
            (Source::Tag(..) | Source::Partition(_), None) if !others.is_empty() => {
                let fat = others.iter().flatten().find(|fat| fat.is(&line.source));
                self.foreign.push(ForeignMount {
                    point: target,
                    fat: fat.cloned(),
                });
            }
            _ => self.covered.push(target),
        }
        Ok(())
    }
}

/// Returns the disk's ext filesystems, and for each other partition its FAT filesystem, if it has
/// one.
fn volumes(disk: &Window, name: &str) -> Result<(Vec<Volume>, Vec<Option<Fat>>)> {
    let mut volumes = Vec::new();
    let mut others = Vec::new();
    let partitions =
        partitions::list(disk)?.ok_or_else(|| unsupported(name, "has a damaged GPT"))?;
    for partition in partitions.into_iter().map(Some).chain([None]) {
        let window = match &partition {
            Some(partition) => disk.moved_to(partition.range.clone()),
            None if volumes.is_empty() => disk.clone(),
            None => break,
        };
        let volume = Volume { window, partition };
        match superblock::probe(&volume.window)? {
            PartitionKind::Ext => volumes.push(volume),
            PartitionKind::Other(kind) => {
                return Err(unsupported(name, format!("has {kind} on {volume}")));
            }
            PartitionKind::Unknown => {
                others.push(
                    volume
                        .partition
                        .and_then(|partition| Fat::open(volume.window, partition)),
                );
            }
        }
    }
    Ok((volumes, others))
}
