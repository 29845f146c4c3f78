//! The filesystems of a [`Layout`], open and joined into one tree.

use std::cell::RefCell;
use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nodebake_core::report::Reporter;
use nodebake_core::rootfs::{Acl, Changes, ReadFs, RootFs, Space, Stat};

use super::layout::{ForeignMount, Layout};
use super::refusal::unsupported;
use super::sys::{Filesystem, Ino, Inode};
use super::writer::Writer;
use crate::superblock::Superblock;

type Entries = HashMap<OsString, Ino>;

const MAX_LINK_TARGET_BYTES: usize = 4096;

pub struct ExtFiles<'a> {
    layout: &'a Layout,
    mounts: Vec<Mount<'a>>,
    /// The directories that were read, by mount point and inode. They are kept because a lookup
    /// reads a whole directory.
    directory_cache: RefCell<HashMap<(&'a Path, Ino), Entries>>,
    /// The time to give to what is written.
    now: u64,
}

struct Mount<'a> {
    point: &'a Path,
    fs: Filesystem,
    /// The superblock as it was when the filesystem was opened.
    superblock: Superblock,
}

impl<'a> ExtFiles<'a> {
    pub fn to_read(layout: &'a Layout) -> Result<Self> {
        Self::open(layout, None)
    }

    /// Opens the filesystems for writing. Opening writes nothing, but after a write the filesystems
    /// are inconsistent until [`Self::close`].
    pub fn to_write(layout: &'a Layout, now: u64) -> Result<Self> {
        Self::open(layout, Some(now))
    }

    fn open(layout: &'a Layout, now: Option<u64>) -> Result<Self> {
        let mut mounts = Vec::new();
        for (point, volume) in layout.volumes() {
            let fs = match now {
                Some(now) => Filesystem::open_to_write(&volume.window, now),
                None => Filesystem::open_to_read(&volume.window),
            };
            let cause = |error| format!("libext2fs cannot open ({error})");
            mounts.push(Mount {
                point,
                fs: fs.map_err(|error| volume.refusal(&layout.name, cause(error)))?,
                superblock: volume.superblock()?,
            });
        }
        Ok(Self {
            layout,
            mounts,
            directory_cache: RefCell::default(),
            now: now.unwrap_or_default(),
        })
    }

    /// Flushes the filesystems. With `trim`, free blocks are zeroed, so that nothing that was
    /// removed can be read.
    pub fn close(self, trim: bool) -> Result<()> {
        for Mount { fs, superblock, .. } in &self.mounts {
            fs.flush()?;
            if trim {
                for range in fs.free_ranges(superblock.blocks())? {
                    fs.partition_bytes().zero(range)?;
                }
            }
        }
        Ok(())
    }

    pub fn attribute(&self, path: &Path, name: &str) -> Result<Option<Vec<u8>>> {
        self.with_inode(path, |fs, ino| fs.attribute(ino, name))
    }

    fn mount(&self, path: &Path) -> Result<&Mount<'a>> {
        let above = self
            .mounts
            .iter()
            .filter(|mount| path.starts_with(mount.point));
        let mount = above.max_by_key(|mount| mount.point);
        mount.context("the path is not absolute")
    }

    fn check_on_ext(&self, dir: &Path) -> Result<()> {
        match self
            .layout
            .foreign
            .iter()
            .find(|mount| dir.starts_with(&mount.point))
        {
            Some(ForeignMount { point, .. }) => Err(unsupported(
                &self.layout.name,
                format!("mounts something other than ext4 on {}", point.display()),
            )),
            None => Ok(()),
        }
    }

    /// Lists `dir` if it is on a FAT filesystem, and returns `None` otherwise.
    fn entries_on_fat(&self, dir: &Path) -> Option<Result<Vec<(OsString, Stat)>>> {
        self.layout
            .foreign
            .iter()
            .find_map(|ForeignMount { point, fat }| {
                let entries = fat.as_ref()?.entries(dir.strip_prefix(point).ok()?);
                Some(entries.with_context(|| format!("reading {}", dir.display())))
            })
    }

    fn ino(&self, path: &Path) -> Result<Option<Ino>> {
        let mount = self.mount(path)?;
        let mut real = mount.point.to_owned();
        let mut ino = Inode::ROOT;
        for name in path.strip_prefix(mount.point)? {
            self.check_on_ext(&real)?;
            real.push(name);
            let mut directory_cache = self.directory_cache.borrow_mut();
            let entries = match directory_cache.entry((mount.point, ino)) {
                Entry::Occupied(entries) => entries.into_mut(),
                Entry::Vacant(_) if !mount.fs.inode(ino)?.is_directory() => return Ok(None),
                Entry::Vacant(slot) => slot.insert(mount.fs.entries(ino)?.into_iter().collect()),
            };
            match entries.get(name) {
                Some(found) => ino = *found,
                None => return Ok(None),
            }
        }
        Ok(Some(ino))
    }

    /// Calls `read` with the filesystem and the inode number of `path`, which must exist.
    fn with_inode<T>(
        &self,
        path: &Path,
        read: impl FnOnce(&Filesystem, Ino) -> Result<T>,
    ) -> Result<T> {
        let found = self.ino(path).and_then(|ino| ino.context("it is missing"));
        found
            .and_then(|ino| read(&self.mount(path)?.fs, ino))
            .with_context(|| format!("reading {}", path.display()))
    }

    fn writer(&self, path: &Path) -> Result<Writer<'_>> {
        let mount = self.mount(path)?;
        Ok(Writer {
            fs: &mount.fs,
            uses_extents: mount.superblock.has_extents(),
            index: mount.superblock.index_style(),
            unix_seconds: self.now,
        })
    }

    /// Refuses changes that remove a mount point, or touch a filesystem that is not ext.
    fn check_changes(&self, changes: &Changes) -> Result<()> {
        let points = self.mounts.iter().map(|mount| mount.point);
        let foreign = self.layout.foreign.iter();
        for point in points.chain(foreign.map(|mount| mount.point.as_path())) {
            ensure!(
                !changes.removals.iter().any(|path| point.starts_with(path)),
                "cannot remove {}, as a filesystem is mounted there",
                point.display()
            );
        }
        let made = changes.creations.iter().map(|new| &new.path);
        let rewritten = changes.rewrites.iter().map(|(path, _)| path);
        for path in made.chain(rewritten).chain(&changes.removals) {
            self.check_on_ext(path)
                .with_context(|| format!("{} must change", path.display()))?;
        }
        Ok(())
    }

    /// Calls `work` with a writer, the inode of the path's parent directory, and the path's last
    /// name.
    fn change(
        &self,
        path: &Path,
        work: impl FnOnce(&Writer, Ino, &OsStr) -> Result<()>,
    ) -> Result<()> {
        let change = || {
            let mount = self.mount(path)?;
            let writer = self.writer(path)?;
            match path.parent().zip(path.file_name()) {
                Some((dir, name)) if path != mount.point => {
                    let dir = self.ino(dir)?.context("its directory is missing")?;
                    work(&writer, dir, name)
                }
                _ => work(&writer, Inode::ROOT, OsStr::new(".")),
            }
        };
        change().with_context(|| format!("writing {}", path.display()))
    }
}

impl ReadFs for ExtFiles<'_> {
    fn stat(&self, path: &Path) -> Result<Option<Stat>> {
        if let Some(entries) = path.parent().and_then(|dir| self.entries_on_fat(dir)) {
            let name = path.file_name().unwrap_or_default();
            let found = entries?
                .into_iter()
                .find(|(entry, _)| entry.eq_ignore_ascii_case(name));
            return Ok(found.map(|(_, stat)| stat));
        }
        let found = self.ino(path);
        let found = found.with_context(|| format!("reading {}", path.display()))?;
        let stat = |_| self.with_inode(path, |fs, ino| Ok(fs.inode(ino)?.stat()));
        found.map(stat).transpose()
    }

    fn list(&self, dir: &Path) -> Result<Vec<OsString>> {
        if let Some(entries) = self.entries_on_fat(dir) {
            return Ok(entries?.into_iter().map(|(name, _)| name).collect());
        }
        self.check_on_ext(dir)?;
        let entries = self.with_inode(dir, Filesystem::entries)?;
        let mut names = Vec::new();
        for (name, _) in entries {
            ensure!(
                Path::new(&name).file_name() == Some(&name),
                "{} has a damaged entry; repair the image with e2fsck",
                dir.display()
            );
            names.push(name);
        }
        Ok(names)
    }

    fn read_link(&self, path: &Path) -> Result<PathBuf> {
        let target = match self.with_inode(path, Filesystem::inode)?.short_target() {
            Some(target) => target.to_vec(),
            None => self.read_at(path, 0, MAX_LINK_TARGET_BYTES)?,
        };
        Ok(OsString::from_vec(target).into())
    }

    fn read_at(&self, path: &Path, offset: u64, length: usize) -> Result<Vec<u8>> {
        self.with_inode(path, |fs, ino| {
            let left = fs.inode(ino)?.stat().size.saturating_sub(offset);
            let mut bytes = vec![0; left.min(length as u64) as usize];
            let read = fs.read(ino, offset, &mut bytes)?;
            bytes.truncate(read);
            Ok(bytes)
        })
    }

    fn acl(&self, path: &Path) -> Result<Option<Acl>> {
        let value = self.attribute(path, Acl::ATTRIBUTE)?;
        value.as_deref().map(Acl::from_attribute).transpose()
    }
}

impl RootFs for ExtFiles<'_> {
    fn space(&self) -> Result<Vec<Space>> {
        let space = |mount: &Mount| {
            let superblock = &mount.superblock;
            // ext4 reserves 2% of the blocks, up to 4096, which not even root may use.
            let reserve = (superblock.blocks().end / 50).min(4096);
            let free = superblock.free_blocks().saturating_sub(reserve);
            Space {
                mount_point: mount.point.to_owned(),
                block_size: superblock.block_size(),
                free_bytes: free.saturating_mul(superblock.block_size()),
                free_inodes: Some(superblock.free_inodes()),
            }
        };
        Ok(self.mounts.iter().map(space).collect())
    }

    fn write(&mut self, changes: &Changes, report: &dyn Reporter) -> Result<()> {
        self.check_changes(changes)?;
        let mut by_directory = BTreeMap::<_, HashSet<_>>::new();
        for (dir, name) in changes
            .removals
            .iter()
            .filter_map(|removal| removal.parent().zip(removal.file_name()))
        {
            by_directory.entry(dir).or_default().insert(name);
        }
        for (dir, names) in by_directory {
            let ino = self.with_inode(dir, |_, ino| Ok(ino))?;
            self.writer(dir)?.remove(dir, ino, names)?;
        }
        self.directory_cache.get_mut().clear();
        let total = changes.creations.iter().map(|new| new.body.size()).sum();
        let mut done = 0;
        let mut report_written = |bytes: u64| {
            done += bytes;
            report.progress(done, total);
            report.cancellation().check()
        };
        for new in &changes.creations {
            self.change(&new.path, |writer, dir, name| {
                let ino = writer.create(dir, name, new, &mut report_written)?;
                if let Some(entries) = self
                    .directory_cache
                    .borrow_mut()
                    .get_mut(&(self.mount(&new.path)?.point, dir))
                {
                    entries.insert(name.into(), ino);
                }
                Ok(())
            })?;
        }
        for (path, bytes) in &changes.rewrites {
            self.change(path, |writer, dir, name| writer.rewrite(dir, name, bytes))?;
        }
        for (path, acl) in &changes.acls {
            self.change(path, |writer, dir, name| writer.set_acl(dir, name, acl))?;
        }
        Ok(())
    }
}
