//! The ext filesystems of a disk, and where each is mounted.

use std::path::{Path, PathBuf};

use anyhow::Result;
use nodebake_core::error::refuse;

use super::fat::Fat;
use super::refusal::unsupported;
use crate::partitions::Partition;
use crate::superblock::Superblock;
use crate::window::Window;

/// An ext2, ext3 or ext4 filesystem.
#[derive(Clone)]
pub struct Volume {
    /// The bytes of the filesystem's partition.
    pub window: Window,
    /// This is `None` if the disk has no partition table.
    pub partition: Option<Partition>,
}

#[derive(Clone)]
pub struct Layout {
    /// The disk's name in messages.
    pub name: String,
    pub root: Volume,
    /// The ext filesystems other than the root.
    pub mounts: Vec<ExtMount>,
    /// The filesystems on this disk that are not ext.
    pub foreign: Vec<ForeignMount>,
    /// The mount points of filesystems that are not on this disk. At boot, such a mount hides
    /// whatever was baked below it.
    pub covered: Vec<PathBuf>,
}

#[derive(Clone)]
pub struct ExtMount {
    /// The real path of the mount point.
    pub point: PathBuf,
    pub volume: Volume,
}

/// A mounted filesystem that is not ext, and so is never written.
#[derive(Clone)]
pub struct ForeignMount {
    pub point: PathBuf,
    /// A FAT filesystem can at least be listed.
    pub fat: Option<Fat>,
}

impl Layout {
    /// Yields each ext filesystem with its mount point, the root first.
    pub fn volumes(&self) -> impl Iterator<Item = (&Path, &Volume)> {
        let others = self
            .mounts
            .iter()
            .map(|mount| (mount.point.as_path(), &mount.volume));
        [(Path::new("/"), &self.root)].into_iter().chain(others)
    }
}

impl Volume {
    pub fn superblock(&self) -> Result<Superblock> {
        Ok(Superblock::read(&self.window)?)
    }

    pub fn refusal(&self, name: &str, cause: impl std::fmt::Display) -> anyhow::Error {
        unsupported(name, format!("has a filesystem on {self} that {cause}"))
    }

    pub fn check_readable(&self, name: &str) -> Result<()> {
        let superblock = self.superblock()?;
        if let Some(unclean_reason) = superblock.unclean_reason() {
            return Err(self.refusal(name, unclean_reason));
        }
        if superblock.size() > self.window.size() {
            refuse!(
                "{name} is truncated: its filesystem is larger than {self}; download or build it again"
            );
        }
        Ok(())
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
