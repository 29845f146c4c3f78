//! Finds the Linux root, and the other filesystems that its fstab mounts.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;

use super::partitions::{self, Partition, Window};
use super::superblock::{self, Contents, Superblock};
use super::sys::Filesystem;
use super::tree::Tree;
use super::unsupported;
use crate::disk::fstab::{self, Line, Source};
use crate::disk::image::Image;
use crate::error::refuse;
use crate::facts;
use crate::rootfs::{Kind, ReadFs};

/// An ext2, ext3 or ext4 filesystem.
#[derive(Clone)]
pub struct Volume {
    pub window: Window,
    /// `None` if the disk has no partition table.
    pub partition: Option<Partition>,
}

#[derive(Clone)]
pub struct Layout {
    /// What messages call the disk.
    pub name: String,
    pub root: Volume,
    /// The others, each with its real path.
    pub mounts: Vec<(PathBuf, Volume)>,
    /// Where another kind of filesystem is mounted, such as that of EFI.
    pub foreign: Vec<PathBuf>,
    /// Where something that is not on this disk is mounted at boot.
    pub covered: Vec<PathBuf>,
}

impl Layout {
    pub fn find(image: &Arc<Image>, name: &str) -> Result<Self> {
        let (volumes, has_unknown) = volumes(image, name)?;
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
            if facts::linux::is_root(&Tree::to_read(&layout)?, Path::new("/"))? {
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
        let text = <dyn ReadFs>::text(&Tree::to_read(&layout)?, "/etc/fstab")?;
        for line in fstab::parse(&text.unwrap_or_default()) {
            layout.add(&line, &volumes, has_unknown)?;
        }
        Ok(layout)
    }

    /// With their real paths, the root first.
    pub fn volumes(&self) -> impl Iterator<Item = (&Path, &Volume)> {
        let others = self.mounts.iter().map(|(at, it)| (at.as_path(), it));
        [(Path::new("/"), &self.root)].into_iter().chain(others)
    }

    fn add(&mut self, line: &Line, volumes: &[Volume], has_unknown: bool) -> Result<()> {
        let shown = line.target.display();
        let refusal = |what: &str| unsupported(&self.name, format!("mounts {shown} {what}"));
        if self.foreign.iter().any(|it| line.target.starts_with(it)) {
            return Ok(());
        }
        let (target, found) = {
            let tree: &dyn ReadFs = &Tree::to_read(self)?;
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
                if self.volumes().any(|it| it.1.partition == volume.partition) {
                    return Err(refusal("from a filesystem that is also mounted elsewhere"));
                }
                self.mounts.push((target, volume.clone()));
            }
            (Source::Tag(..) | Source::Partition(_), None) if has_unknown => {
                self.foreign.push(target);
            }
            _ => self.covered.push(target),
        }
        Ok(())
    }
}

/// The disk's ext filesystems, and whether it has partitions that hold something unknown.
fn volumes(image: &Arc<Image>, name: &str) -> Result<(Vec<Volume>, bool)> {
    let disk = Window::new(image, 0..image.size());
    let (mut volumes, mut has_unknown) = (Vec::new(), false);
    let partitions = partitions::list(&disk, name)?.into_iter().map(Some);
    for partition in partitions.chain([None]) {
        let window = match &partition {
            Some(partition) => Window::new(image, partition.range.clone()),
            None if volumes.is_empty() => disk.clone(),
            None => break,
        };
        let volume = Volume { window, partition };
        match superblock::probe(&volume.window)? {
            Contents::Ext => volumes.push(volume),
            Contents::Other(kind) => {
                return Err(unsupported(name, format!("has {kind} on {volume}")));
            }
            Contents::Unknown => has_unknown = true,
        }
    }
    Ok((volumes, has_unknown))
}

impl Volume {
    pub fn superblock(&self) -> Result<Superblock> {
        Ok(Superblock::read(&self.window)?)
    }

    pub fn refusal(&self, name: &str, cause: impl std::fmt::Display) -> anyhow::Error {
        unsupported(name, format!("has a filesystem on {self} that {cause}"))
    }

    fn check_readable(&self, name: &str) -> Result<()> {
        let superblock = self.superblock()?;
        if let Some(doubt) = superblock.doubt() {
            return Err(self.refusal(name, doubt));
        }
        if superblock.size() > self.window.size() {
            refuse!(
                "{name} is cut short: its filesystem is larger than {self}; fetch or build it again"
            );
        }
        Filesystem::open_to_read(&self.window)
            .map(drop)
            .map_err(|error| self.refusal(name, format!("libext2fs cannot open ({error})")))
    }

    /// Whether fstab means this one by `source`.
    fn is(&self, source: &Source) -> Result<bool> {
        let (superblock, partition) = (self.superblock()?, self.partition.as_ref());
        Ok(match source {
            Source::Partition(number) => partition.is_some_and(|it| it.number == *number),
            Source::Tag(tag, value) => {
                let id = value.replace('-', "").to_lowercase();
                match tag.as_str() {
                    "UUID" => superblock.uuid() == id,
                    "LABEL" => superblock.label() == value.as_bytes(),
                    "PARTUUID" => partition.is_some_and(|it| it.uuid == id),
                    "PARTLABEL" => partition.is_some_and(|it| it.label == *value),
                    _ => false,
                }
            }
            Source::Mapped(_) | Source::Bind(_) | Source::Elsewhere => false,
        })
    }
}

impl std::fmt::Display for Volume {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.partition {
            Some(partition) => write!(f, "partition {}", partition.number),
            None => f.write_str("the whole disk"),
        }
    }
}
