//! Changes to one filesystem, with the results that Linux would give.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use nodebake_core::plan::{Content, HostFile};
use nodebake_core::rootfs::{Acl, Body, Creation};
use nodebake_core::sparse;

use super::refusal::DirectCannot;
use super::sys::{Filesystem, Ino, Inode};
use crate::superblock::IndexStyle;

pub const DEFAULT_ACL: &str = "system.posix_acl_default";

/// How much of a file is copied at once: a multiple of any block size, and little enough to stay
/// in the processor's cache.
const PIECE: usize = 512 << 10;
/// A file of this size or more is not copied until the image is saved.
const MIN_DEFERRED_COPY_BYTES: u64 = 1 << 20;
/// Beyond this many links to a directory, ext4 stops counting and stores a link count of 1.
const MAX_LINKS: u16 = 65_000;

/// A callback that is told how many more bytes are written. Its error cancels the work.
type OnProgress<'a> = &'a mut dyn FnMut(u64) -> Result<()>;

pub struct Writer<'a> {
    pub fs: &'a Filesystem,
    /// Whether the filesystem has the feature `extent`.
    pub uses_extents: bool,
    /// This is `None` if the filesystem has no indexed directories.
    pub index: Option<IndexStyle>,
    /// The time given to changed inodes.
    pub unix_seconds: u64,
}

impl Writer<'_> {
    pub fn create(
        &self,
        dir: Ino,
        name: &OsStr,
        new: &Creation,
        report_written: OnProgress,
    ) -> Result<Ino> {
        let fs = self.fs;
        let links = self.touch(dir)?.links;
        let ino = fs.find_unused_ino(dir)?;
        match &new.body {
            Body::Directory => {
                ensure_link_count_is_exact(links)?;
                fs.make_directory(dir, ino)?;
            }
            Body::Link(target) => fs.make_link(dir, ino, target.as_os_str())?,
            Body::File(content) => {
                fs.reset_inode(ino, Inode::empty_file(self.uses_extents))?;
                fs.mark_file_used(ino);
                match content {
                    Content::Bytes(bytes) => {
                        self.fill(ino, &**bytes, content.size(), report_written)?
                    }
                    Content::Host(file) if file.size >= MIN_DEFERRED_COPY_BYTES => self
                        .copy_deferred(ino, file, report_written)
                        .with_context(|| format!("copying {}", file.path.display()))?,
                    Content::Host(file) => self
                        .fill(ino, file.open()?, file.size, report_written)
                        .with_context(|| format!("copying {}", file.path.display()))?,
                }
            }
        }
        self.update(ino, |inode| {
            inode.set_owner(new.uid, new.gid);
            inode.set_mode(new.mode);
            Ok(())
        })?;
        self.inherit_acl(dir, ino, new)?;
        fs.add_entry(dir, name, ino, self.index).map(|()| ino)
    }

    pub fn rewrite(&self, dir: Ino, name: &OsStr, bytes: &[u8]) -> Result<()> {
        let ino = self.existing(dir, name)?;
        self.fs.free_blocks(ino)?;
        self.fill(ino, bytes, bytes.len() as u64, &mut |_| Ok(()))
    }

    pub fn set_acl(&self, dir: Ino, name: &OsStr, acl: &Acl) -> Result<()> {
        let ino = self.existing(dir, name)?;
        let mut inode = self.read_changeable_inode(ino)?;
        inode.set_mode(inode.stat().mode & !0o777 | acl.mode());
        self.fs.set_inode(ino, inode)?;
        self.fs
            .set_attribute(ino, Acl::ATTRIBUTE, &acl.to_attribute())
    }

    /// Removes entries of `dir`, which is at `path`, with all below them.
    pub fn remove(&self, path: &Path, dir: Ino, mut names: HashSet<&OsStr>) -> Result<()> {
        let mut taken = Vec::new();
        self.fs.retain_entries(dir, &mut |name, ino| {
            let found = names.take(name);
            taken.extend(found.map(|name| (name, ino)));
            found.is_none()
        })?;
        ensure!(
            names.is_empty(),
            "{} does not contain {names:?}",
            path.display()
        );
        taken.into_iter().try_for_each(|(name, ino)| {
            let freed = self.free(dir, ino);
            freed.with_context(|| format!("removing {}", path.join(name).display()))
        })
    }

    /// Frees the inode `removed`, which was just unlinked from `dir`, and everything below it.
    fn free(&self, dir: Ino, removed: Ino) -> Result<()> {
        let fs = self.fs;
        let is_directory = fs.inode(removed)?.is_directory();
        self.update(dir, |inode| {
            if is_directory {
                ensure_link_count_is_exact(inode.links)?;
                inode.links -= 1;
            }
            Ok(())
        })?;
        let mut pending = vec![removed];
        while let Some(ino) = pending.pop() {
            let mut inode = self.read_changeable_inode(ino)?;
            // In a corrupt filesystem, a cycle of directories leads back to a freed inode, so this
            // check stops the cycle too.
            ensure!(
                inode.links > 0,
                "a directory entry points to a deleted inode; repair the base with e2fsck"
            );
            if inode.is_directory() {
                pending.extend(fs.entries(ino)?.into_iter().map(|(_, ino)| ino));
            } else if inode.links > 1 {
                inode.links -= 1;
                fs.set_inode(ino, inode)?;
                continue;
            }
            fs.free_blocks(ino)?;
            fs.free_attributes(ino)?;
            fs.reset_inode(ino, Inode::default())?;
            fs.mark_unused(ino, &inode);
        }
        Ok(())
    }

    fn existing(&self, dir: Ino, name: &OsStr) -> Result<Ino> {
        self.fs.lookup(dir, name)?.context("it is missing")
    }

    /// Reads an inode, and fails if it is immutable or append-only.
    fn read_changeable_inode(&self, ino: Ino) -> Result<Inode> {
        let inode = self.fs.inode(ino)?;
        ensure!(
            !inode.is_locked(),
            "the file or its directory is immutable or append-only in the base; clear that attribute with chattr"
        );
        Ok(inode)
    }

    /// Updates an inode's times, and returns the inode.
    fn touch(&self, ino: Ino) -> Result<Inode> {
        self.update(ino, |_| Ok(()))
    }

    /// Changes an inode and its times.
    fn update(&self, ino: Ino, change: impl FnOnce(&mut Inode) -> Result<()>) -> Result<Inode> {
        let mut inode = self.read_changeable_inode(ino)?;
        change(&mut inode)?;
        inode.touch(self.unix_seconds);
        self.fs.set_inode(ino, inode)?;
        Ok(inode)
    }

    /// Writes the content of a file that has no blocks. libext2fs only allocates the blocks. The
    /// bytes are written directly, because libext2fs would write one block at a time.
    fn fill(
        &self,
        ino: Ino,
        mut from: impl Read,
        size: u64,
        report_written: OnProgress,
    ) -> Result<()> {
        let fs = self.fs;
        self.update(ino, |inode| fs.set_size(inode, size))?;
        let blocks = size.div_ceil(fs.block_size());
        let mut buffer = vec![0; (blocks * fs.block_size()).min(PIECE as u64) as usize];
        let mut left = size;
        for run in fs.allocate(ino, blocks)? {
            for (offset, length) in sparse::pieces(run, PIECE) {
                let piece = buffer.split_at_mut(length).0;
                let length = length as u64;
                let taken = left.min(length);
                let (data, padding) = piece.split_at_mut(taken as usize);
                from.read_exact(data)?;
                padding.fill(0);
                if sparse::is_zero(piece) {
                    fs.partition_bytes().zero(offset..offset + length)?;
                } else {
                    fs.partition_bytes().write_at(piece, offset)?;
                }
                left -= taken;
                report_written(taken)?;
            }
        }
        Ok(())
    }

    /// Like [`Self::fill`], but only keeps a reference to the host file. Its bytes are copied when
    /// the image is saved.
    fn copy_deferred(&self, ino: Ino, file: &HostFile, report_written: OnProgress) -> Result<()> {
        let fs = self.fs;
        let open = Arc::new(file.open()?);
        let mut done = 0;
        self.update(ino, |inode| fs.set_size(inode, file.size))?;
        for run in fs.allocate(ino, file.size.div_ceil(fs.block_size()))? {
            let end = run.end.min(run.start + file.size - done);
            fs.partition_bytes()
                .copy_deferred(run.start..end, &open, done)?;
            fs.partition_bytes().zero(end..run.end)?;
            done += end - run.start;
            report_written(end - run.start)?;
        }
        Ok(())
    }

    fn inherit_acl(&self, dir: Ino, ino: Ino, new: &Creation) -> Result<()> {
        let default = match new.body {
            Body::Link(_) => None,
            _ => self.fs.attribute(dir, DEFAULT_ACL)?,
        };
        let Some(default) = default else {
            return Ok(());
        };
        if new.body == Body::Directory {
            self.fs.set_attribute(ino, DEFAULT_ACL, &default)?;
        }
        let acl = Acl::from_attribute(&default)?.with_mode(new.mode);
        if acl != Acl::from_mode(new.mode) {
            self.fs
                .set_attribute(ino, Acl::ATTRIBUTE, &acl.to_attribute())?;
        }
        Ok(())
    }
}

/// Fails unless a directory's link count can be adjusted by one. An exact count is at least 2, for
/// `.` and for the entry in the parent. A count of 1 means that it has overflowed.
fn ensure_link_count_is_exact(links: u16) -> Result<()> {
    if (2..MAX_LINKS).contains(&links) {
        return Ok(());
    }
    let cause = anyhow!("it has too many subdirectories to count; use --engine guestfs");
    Err(cause.context(DirectCannot("change the parent directory".into())))
}
