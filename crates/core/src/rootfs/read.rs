//! Reading by any path. Links are followed as the booted node would, and so never leave the image.

use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

use anyhow::Result;

use super::{Kind, ReadFs, Stat};
use crate::error::refuse;

/// The most links that one path may lead through, as in Linux.
const MAX_LINKS: usize = 40;
const MAX_READ_MIB: u64 = 16;

impl dyn ReadFs + '_ {
    /// The real path that `path` leads to, whether or not anything is there.
    pub fn resolve(&self, path: impl AsRef<Path>) -> Result<PathBuf> {
        let (real, _) = self.follow(path.as_ref())?;
        Ok(real)
    }

    /// Like [`Self::resolve`], but a link in the last place is not followed.
    pub fn resolve_parent(&self, path: impl AsRef<Path>) -> Result<PathBuf> {
        let path = path.as_ref();
        match (path.parent(), path.file_name()) {
            (Some(parent), Some(name)) => Ok(self.resolve(parent)?.join(name)),
            _ => self.resolve(path),
        }
    }

    /// What `path` leads to, and its real path.
    pub fn find(&self, path: impl AsRef<Path>) -> Result<Option<(PathBuf, Stat)>> {
        let (real, stat) = self.follow(path.as_ref())?;
        Ok(stat.map(|stat| (real, stat)))
    }

    pub fn exists(&self, path: impl AsRef<Path>) -> Result<bool> {
        Ok(self.find(path)?.is_some())
    }

    pub fn leads_to_directory(&self, path: &Path) -> bool {
        matches!(self.find(path), Ok(Some((_, stat))) if stat.kind == Kind::Directory)
    }

    /// What is at a real path whose parent may be missing, or no directory.
    pub fn stat_if_reachable(&self, real: &Path) -> Result<Option<Stat>> {
        match real.parent() {
            Some(parent) if !self.leads_to_directory(parent) => Ok(None),
            _ => self.stat(real),
        }
    }

    /// The whole of a small regular file, or `None` if `path` leads to no such file.
    pub fn bytes(&self, path: impl AsRef<Path>) -> Result<Option<Vec<u8>>> {
        match self.find(path)? {
            Some((real, stat)) if stat.kind == Kind::File => {
                if stat.size > MAX_READ_MIB << 20 {
                    refuse!(
                        "{} in the image is larger than the limit of {MAX_READ_MIB} MiB",
                        real.display()
                    );
                }
                self.read_at(&real, 0, stat.size as usize).map(Some)
            }
            _ => Ok(None),
        }
    }

    /// Like [`Self::bytes`], for looking at: bytes that are not UTF-8 are replaced.
    pub fn text(&self, path: impl AsRef<Path>) -> Result<Option<String>> {
        let bytes = self.bytes(path)?;
        Ok(bytes.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
    }

    /// Returns the real paths of a directory's entries, sorted. The list is empty if `dir` is not a directory.
    pub fn entries(&self, dir: impl AsRef<Path>) -> Result<Vec<PathBuf>> {
        match self.find(dir)? {
            Some((real, stat)) if stat.kind == Kind::Directory => self.sorted_paths(&real),
            _ => Ok(Vec::new()),
        }
    }

    /// Like [`Self::entries`], for what is known to be the real path of a directory.
    pub(super) fn sorted_paths(&self, real: &Path) -> Result<Vec<PathBuf>> {
        let mut names = self.list(real)?;
        names.sort();
        Ok(names.iter().map(|name| real.join(name)).collect())
    }

    fn follow(&self, path: &Path) -> Result<(PathBuf, Option<Stat>)> {
        let mut real = PathBuf::from("/");
        // What is at each name of `real`.
        let mut found: Vec<Option<Stat>> = Vec::new();
        let mut pending = Vec::new();
        push_names(&mut pending, path);
        let mut links = 0;
        while let Some(name) = pending.pop() {
            if name == ".." {
                real.pop();
                found.pop();
                continue;
            }
            real.push(name);
            let in_directory = found
                .last()
                .is_none_or(|parent| parent.is_some_and(|stat| stat.kind == Kind::Directory));
            let stat = if in_directory {
                self.stat(&real)?
            } else {
                None
            };
            if stat.is_none_or(|stat| stat.kind != Kind::Link) {
                found.push(stat);
                continue;
            }
            links += 1;
            if links > MAX_LINKS {
                refuse!(
                    "{} leads through more links in the image than the limit of {MAX_LINKS}, or into a loop of links; repair the base, or use another path",
                    path.display()
                );
            }
            let target = self.read_link(&real)?;
            real.pop();
            if target.is_absolute() {
                real = PathBuf::from("/");
                found.clear();
            }
            push_names(&mut pending, &target);
        }
        let stat = match found.pop() {
            Some(stat) => stat,
            None => self.stat(&real)?,
        };
        Ok((real, stat))
    }
}

fn push_names(pending: &mut Vec<OsString>, path: &Path) {
    let names = path.components().rev();
    let names = names.filter(|name| matches!(name, Component::Normal(_) | Component::ParentDir));
    pending.extend(names.map(|name| name.as_os_str().to_owned()));
}
