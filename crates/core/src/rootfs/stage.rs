//! A Stage is a view of a filesystem with the pending changes applied. Nothing is written.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::{Acl, Body, Changes, Creation, Kind, ReadFs, Stat};
use crate::error::refuse;
use crate::plan::{Access, Content};

pub struct Stage<'a> {
    base: &'a dyn ReadFs,
    removed: BTreeSet<PathBuf>,
    created: BTreeMap<PathBuf, Creation>,
    rewritten: BTreeMap<PathBuf, Vec<u8>>,
    acls: BTreeMap<PathBuf, Acl>,
}

impl<'a> Stage<'a> {
    pub fn new(base: &'a dyn ReadFs) -> Self {
        Self {
            base,
            removed: BTreeSet::new(),
            created: BTreeMap::new(),
            rewritten: BTreeMap::new(),
            acls: BTreeMap::new(),
        }
    }

    pub fn view(&self) -> &dyn ReadFs {
        self
    }

    pub fn is_new(&self, real: &Path) -> bool {
        self.created.contains_key(real)
    }

    /// Removes something that the base has.
    pub fn remove(&mut self, real: &Path) {
        self.removed.insert(real.to_owned());
    }

    /// Adds something at a free path, and the parents that it lacks.
    pub fn create(&mut self, real: &Path, access: &Access, body: Body) -> Result<()> {
        if let Some(parent) = real.parent() {
            match self.view().find(parent)? {
                Some((_, stat)) if stat.kind == Kind::Directory => {}
                Some(_) => refuse!(
                    "cannot write {}, as {} is not a directory in the image; choose another path",
                    real.display(),
                    parent.display()
                ),
                None => self.create(parent, &Access::root(usual_mode(parent)), Body::Directory)?,
            }
        }
        let creation = Creation {
            path: real.to_owned(),
            uid: access.uid,
            gid: access.gid,
            mode: access.mode,
            body,
        };
        self.created.insert(real.to_owned(), creation);
        Ok(())
    }

    pub fn empty(&mut self, real: &Path) {
        self.rewritten.insert(real.to_owned(), Vec::new());
    }

    /// Gives new bytes to the file that `path` leads to. A missing file is made, readable by all.
    pub fn set_bytes(&mut self, path: impl AsRef<Path>, bytes: Vec<u8>) -> Result<()> {
        let real = self.view().resolve(path)?;
        match self.view().find(&real)? {
            None => self.create(
                &real,
                &Access::root(0o644),
                Body::File(Content::Bytes(bytes)),
            ),
            Some((_, stat)) if stat.kind == Kind::File => {
                if self.view().bytes(&real)?.as_ref() != Some(&bytes) {
                    self.rewritten.insert(real, bytes);
                }
                Ok(())
            }
            Some(_) => refuse!(
                "cannot edit {}, as it is not a regular file in the image",
                real.display()
            ),
        }
    }

    pub fn set_acl(&mut self, real: &Path, acl: Acl) {
        self.acls.insert(real.to_owned(), acl);
    }

    pub fn finish(mut self) -> Changes {
        let is_removed = |path: &Path| path.ancestors().any(|above| self.removed.contains(above));
        self.rewritten
            .retain(|path, _| self.created.contains_key(path) || !is_removed(path));
        let removals = self.removed.iter();
        let removals = removals.filter(|path| !path.parent().is_some_and(is_removed));
        Changes {
            removals: removals.cloned().collect(),
            creations: self.created.into_values().collect(),
            rewrites: self.rewritten.into_iter().collect(),
            acls: self.acls.into_iter().collect(),
        }
    }

    /// Whether `path` or one of its parents was created or removed, so that the base's entry no
    /// longer counts.
    fn hides(&self, path: &Path) -> bool {
        path.ancestors()
            .any(|above| self.created.contains_key(above) || self.removed.contains(above))
    }
}

/// The mode of a parent directory that no entry describes. An overlay's parents must not open up or
/// lock the directories that they are copied over.
pub fn usual_mode(dir: &Path) -> u32 {
    match dir.to_str() {
        Some("/root") => 0o700,
        Some("/tmp" | "/var/tmp") => 0o1777,
        _ => 0o755,
    }
}

impl ReadFs for Stage<'_> {
    fn stat(&self, path: &Path) -> Result<Option<Stat>> {
        let stat = match self.created.get(path) {
            Some(new) => Some(Stat {
                kind: match new.body {
                    Body::Directory => Kind::Directory,
                    Body::File(_) => Kind::File,
                    Body::Link(_) => Kind::Link,
                },
                uid: new.uid,
                gid: new.gid,
                mode: new.mode,
                size: new.body.size(),
            }),
            None if self.hides(path) => None,
            None => self.base.stat(path)?,
        };
        let size = self.rewritten.get(path).map(|bytes| bytes.len() as u64);
        Ok(stat.map(|stat| Stat {
            size: size.unwrap_or(stat.size),
            ..stat
        }))
    }

    fn list(&self, dir: &Path) -> Result<Vec<OsString>> {
        let mut names = Vec::new();
        if !self.hides(dir) {
            names = self.base.list(dir)?;
            names.retain(|name| !self.hides(&dir.join(name)));
        }
        let below = self.created.range(dir.to_owned()..).map(|(path, _)| path);
        let new = below
            .take_while(|path| path.starts_with(dir))
            .filter(|path| path.parent() == Some(dir));
        names.extend(new.filter_map(|path| Some(path.file_name()?.to_owned())));
        Ok(names)
    }

    fn read_link(&self, path: &Path) -> Result<PathBuf> {
        match self.created.get(path).map(|new| &new.body) {
            Some(Body::Link(target)) => Ok(target.clone()),
            _ => self.base.read_link(path),
        }
    }

    fn read_at(&self, path: &Path, offset: u64, length: usize) -> Result<Vec<u8>> {
        let new = self.created.get(path).map(|new| &new.body);
        match (self.rewritten.get(path), new) {
            (Some(bytes), _) | (None, Some(Body::File(Content::Bytes(bytes)))) => {
                let rest = bytes.get(offset as usize..).unwrap_or_default();
                Ok(rest.get(..length).unwrap_or(rest).to_vec())
            }
            (None, Some(Body::File(Content::Host(file)))) => {
                let mut bytes = vec![0; length.min(file.size.saturating_sub(offset) as usize)];
                file.open()?.read_exact_at(&mut bytes, offset)?;
                Ok(bytes)
            }
            (None, Some(_)) => bail!("{} is not a file", path.display()),
            (None, None) => self.base.read_at(path, offset, length),
        }
    }

    fn acl(&self, path: &Path) -> Result<Option<Acl>> {
        match self.acls.get(path) {
            Some(acl) => Ok(Some(acl.clone())),
            None if self.hides(path) => Ok(None),
            None => self.base.acl(path),
        }
    }
}
