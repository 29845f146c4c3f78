//! Changes to one filesystem, with the results that Linux would give.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use nodebake_core::plan::{Content, HostFile};
use nodebake_core::rootfs::{Acl, Body, Creation};
use nodebake_core::sparse;

use super::sys::{Filesystem, Ino, Inode};
use crate::superblock::IndexStyle;

pub const DEFAULT_ACL: &str = "system.posix_acl_default";

/// How much of a file is copied at once: a multiple of any block size, and little enough to stay
/// in the processor's cache.
const PIECE: usize = 512 << 10;
/// A file of this size is not copied until the image is saved.
const WORTH_LENDING: u64 = 1 << 20;
/// A directory with more links than this has a count of one, for "many".
const MAX_LINKS: u16 = 65_000;

/// A callback that is told how many more bytes are written. Its error cancels the work.
type Advance<'a> = &'a mut dyn FnMut(u64) -> Result<()>;

pub struct Writer<'a> {
    pub fs: &'a Filesystem,
    pub extents: bool,
    /// This is `None` if the filesystem has no indexed directories.
    pub index: Option<IndexStyle>,
    pub now: u64,
}

impl Writer<'_> {
    pub fn create(&self, dir: Ino, name: &OsStr, new: &Creation, advance: Advance) -> Result<Ino> {
        let fs = self.fs;
        let links = self.update(dir, |_| Ok(()))?.links;
        let ino = fs.free_ino(dir)?;
        match &new.body {
            Body::Directory => {
                check_countable(links)?;
                fs.make_directory(dir, ino)?;
            }
            Body::Link(target) => fs.make_link(dir, ino, target.as_os_str())?,
            Body::File(content) => {
                fs.reset_inode(ino, Inode::empty_file(self.extents))?;
                fs.count_inode(ino, true, false);
                match content {
                    Content::Bytes(bytes) => self.fill(ino, &**bytes, content.size(), advance)?,
                    Content::Host(file) if file.size >= WORTH_LENDING => self
                        .lend(ino, file, advance)
                        .with_context(|| format!("copying {}", file.path.display()))?,
                    Content::Host(file) => self
                        .fill(ino, file.open()?, file.size, advance)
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
        let mut inode = self.unlocked(ino)?;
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
        ensure!(names.is_empty(), "{} lacks {names:?}", path.display());
        taken.into_iter().try_for_each(|(name, ino)| {
            let freed = self.free(dir, ino);
            freed.with_context(|| format!("removing {}", path.join(name).display()))
        })
    }

    /// Frees what `dir` no longer lists.
    fn free(&self, dir: Ino, top: Ino) -> Result<()> {
        let fs = self.fs;
        let is_directory = fs.inode(top)?.is_directory();
        self.update(dir, |inode| {
            if is_directory {
                check_countable(inode.links)?;
                inode.links -= 1;
            }
            Ok(())
        })?;
        let mut pending = vec![top];
        while let Some(ino) = pending.pop() {
            let mut inode = self.unlocked(ino)?;
            // This also ends a loop of directories.
            ensure!(
                inode.links > 0,
                "it holds a deleted file; repair the base with e2fsck"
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
            fs.count_inode(ino, false, inode.is_directory());
        }
        Ok(())
    }

    fn existing(&self, dir: Ino, name: &OsStr) -> Result<Ino> {
        self.fs.lookup(dir, name)?.context("it is missing")
    }

    fn unlocked(&self, ino: Ino) -> Result<Inode> {
        let inode = self.fs.inode(ino)?;
        ensure!(
            !inode.is_locked(),
            "the base has made it, or its directory, immutable or append-only; undo that with chattr"
        );
        Ok(inode)
    }

    /// Changes an inode and its times.
    fn update(&self, ino: Ino, change: impl FnOnce(&mut Inode) -> Result<()>) -> Result<Inode> {
        let mut inode = self.unlocked(ino)?;
        change(&mut inode)?;
        inode.touch(self.now);
        self.fs.set_inode(ino, inode)?;
        Ok(inode)
    }

    /// Gives its bytes to a file that has no blocks. The library picks the blocks, and the bytes go
    /// straight to them, as it would write one block at a time.
    fn fill(&self, ino: Ino, mut from: impl Read, size: u64, advance: Advance) -> Result<()> {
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
                    fs.window().zero(offset..offset + length)?;
                } else {
                    fs.window().write_at(piece, offset)?;
                }
                left -= taken;
                advance(taken)?;
            }
        }
        Ok(())
    }

    fn lend(&self, ino: Ino, file: &HostFile, advance: Advance) -> Result<()> {
        let fs = self.fs;
        let open = Arc::new(file.open()?);
        let mut done = 0;
        self.update(ino, |inode| fs.set_size(inode, file.size))?;
        for run in fs.allocate(ino, file.size.div_ceil(fs.block_size()))? {
            let end = run.end.min(run.start + file.size - done);
            fs.window().lend(run.start..end, &open, done)?;
            fs.window().zero(end..run.end)?;
            done += end - run.start;
            advance(end - run.start)?;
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

fn check_countable(links: u16) -> Result<()> {
    ensure!(
        (2..MAX_LINKS).contains(&links),
        "its directory has more subdirectories than the direct engine can count; use --engine guestfs"
    );
    Ok(())
}
