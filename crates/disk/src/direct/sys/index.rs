//! Gives a directory a hash tree. libext2fs maintains an existing tree, but cannot create one.

use std::ffi::OsStr;
use std::ptr::null_mut;

use anyhow::{Context, Result};

use super::{Filesystem, Ino, call};
use crate::superblock::IndexStyle;

/// The offset of the first index entry, which follows `.`, `..` and the tree's own description.
const FIRST_ENTRY: u16 = 32;

impl Filesystem {
    /// Turns a directory into an indexed one. The directory is reduced to a root block and one
    /// empty leaf, and its entries are then added again.
    pub(super) fn make_indexed(&self, dir: Ino, style: IndexStyle) -> Result<()> {
        let entries = self.entries(dir)?;
        let size = u16::try_from(self.block_size())?;
        let parent = self
            .lookup(dir, OsStr::new(".."))?
            .context("a directory has no parent")?;
        self.check(call!(
            self,
            ext2fs_punch,
            dir,
            null_mut(),
            null_mut(),
            1,
            u64::MAX
        ))?;
        let mut inode = self.inode(dir)?;
        self.set_size(&mut inode, size.into())?;
        self.set_inode(dir, inode)?;
        self.check(call!(self, ext2fs_expand_dir, dir))?;
        let mut block = 0;
        self.check(call!(
            self,
            ext2fs_bmap2,
            dir,
            null_mut(),
            null_mut(),
            0,
            0,
            null_mut(),
            &raw mut block
        ))?;
        let mut old = [0; 8];
        self.partition_bytes()
            .read_at(&mut old, block * u64::from(size))?;
        // The eighth byte of the entry `.` is its file type, which is zero on a filesystem that
        // stores no types.
        let [.., kind] = old;
        let mut root = root_block(dir, parent, kind, size, style);
        self.check(call!(
            self,
            ext2fs_write_dir_block4,
            block,
            root.as_mut_ptr(),
            0,
            dir
        ))?;
        let mut inode = self.inode(dir)?;
        inode.set_indexed();
        self.set_inode(dir, inode)?;
        entries
            .iter()
            .try_for_each(|(name, ino)| self.add_entry(dir, name, *ino, None))
    }
}

/// Builds the root block of a hash tree with one leaf. `kind` is the file type of `.` and `..`.
fn root_block(dir: Ino, parent: Ino, kind: u8, size: u16, style: IndexStyle) -> Vec<u8> {
    // Each index entry takes 8 bytes, and a checksum takes the place of the last one.
    let room = (size - FIRST_ENTRY) / 8 - u16::from(style.has_checksums);
    let mut root = [
        // The entries `.` and `..` each have an inode, a record length, a name length, a type
        // and a name.
        &dir.to_le_bytes()[..],
        &[12, 0, 1, kind, b'.', 0, 0, 0],
        &parent.to_le_bytes(),
        &(size - 12).to_le_bytes(),
        &[2, kind, b'.', b'.', 0, 0],
        // The description has 8 bytes, and says that there are no inner nodes.
        &[0, 0, 0, 0, style.hash, 8, 0, 0],
        &room.to_le_bytes(),
        // The root's one entry leads to the second block.
        &[1, 0, 1, 0, 0, 0],
    ]
    .concat();
    root.resize(size.into(), 0);
    root
}
