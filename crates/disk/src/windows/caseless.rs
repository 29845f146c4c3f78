//! Reads files as Windows does, without regard to letter case.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use anyhow::Result;
use nodebake_core::rootfs::{Acl, Kind, ReadFs, Stat};

/// A case-insensitive view of a filesystem. It caches directory listings, so make a new value after
/// any write.
pub struct Caseless<'a> {
    fs: &'a dyn ReadFs,
    /// Each directory's names, by their lower case.
    listings: RefCell<HashMap<PathBuf, HashMap<String, OsString>>>,
}

fn folded(name: &OsStr) -> String {
    name.to_string_lossy().to_lowercase()
}

impl<'a> Caseless<'a> {
    pub fn new(fs: &'a dyn ReadFs) -> Self {
        let listings = RefCell::default();
        Self { fs, listings }
    }

    pub fn view(&self) -> &dyn ReadFs {
        self
    }

    /// The path as the filesystem spells it, as far as it exists, and what is there.
    /// No link is followed.
    pub fn locate(&self, path: &Path) -> Result<(PathBuf, Option<Stat>)> {
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
            return Ok((path.to_owned(), self.fs.stat(path)?));
        };
        let (parent, above) = self.locate(parent)?;
        let exact = parent.join(name);
        if above.is_none_or(|stat| stat.kind != Kind::Directory) {
            return Ok((exact, None));
        }
        if let Some(stat) = self.fs.stat(&exact)? {
            return Ok((exact, Some(stat)));
        }
        match self.spelling(&parent, name)?.map(|name| parent.join(name)) {
            Some(other) => self.fs.stat(&other).map(|stat| (other, stat)),
            None => Ok((exact, None)),
        }
    }

    /// Returns the path as the filesystem spells it.
    pub(super) fn real_path(&self, path: &Path) -> Result<PathBuf> {
        self.locate(path).map(|(real, _)| real)
    }

    fn spelling(&self, dir: &Path, name: &OsStr) -> Result<Option<OsString>> {
        let mut listings = self.listings.borrow_mut();
        if !listings.contains_key(dir) {
            let names = self.fs.list(dir)?.into_iter();
            listings.insert(
                dir.to_owned(),
                names.map(|entry| (folded(&entry), entry)).collect(),
            );
        }
        Ok(listings
            .get(dir)
            .and_then(|names| names.get(&folded(name)))
            .cloned())
    }
}

impl ReadFs for Caseless<'_> {
    fn stat(&self, path: &Path) -> Result<Option<Stat>> {
        self.locate(path).map(|(_, stat)| stat)
    }

    fn list(&self, dir: &Path) -> Result<Vec<OsString>> {
        self.fs.list(&self.real_path(dir)?)
    }

    /// ntfs-3g puts its own mount point in the place of a target's drive.
    fn read_link(&self, path: &Path) -> Result<PathBuf> {
        let target = self.fs.read_link(&self.real_path(path)?)?;
        Ok(match target.strip_prefix("/sysroot") {
            Ok(rest) => Path::new("/").join(rest),
            Err(_) => target,
        })
    }

    fn read_at(&self, path: &Path, offset: u64, length: usize) -> Result<Vec<u8>> {
        self.fs.read_at(&self.real_path(path)?, offset, length)
    }

    /// Windows has security descriptors instead of POSIX ACLs.
    fn acl(&self, _path: &Path) -> Result<Option<Acl>> {
        Ok(None)
    }
}
