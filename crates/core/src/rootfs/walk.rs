//! Visits everything in a tree of an image.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{Kind, ReadFs, Stat};
use crate::error::refuse;

/// A damaged filesystem may have a loop of directories, which reads as a tree of endless depth.
const MAX_LEVELS: usize = 1000;

/// Yields each directory and then what it holds, in the order of the names. A link is yielded as a
/// link, and a path with nothing at it is left out.
///
/// It reads only as far as it is asked to, so a caller limits the work by stopping.
pub struct Walk<'a> {
    fs: &'a dyn ReadFs,
    /// The starting paths that are left, and then the entries that are left in each directory that the walk is in.
    levels: Vec<std::vec::IntoIter<PathBuf>>,
    is_reversed: bool,
    max_depth: usize,
    follows_links: bool,
    /// The real paths that were yielded, as links may lead to one twice, or in a loop.
    seen: HashSet<PathBuf>,
}

pub struct Visited {
    pub real: PathBuf,
    pub stat: Stat,
}

impl<'a> Walk<'a> {
    /// Visits each of `tops` and all below it. They must be real paths, unless links are followed.
    pub fn new(fs: &'a dyn ReadFs, tops: Vec<PathBuf>) -> Self {
        Self {
            fs,
            levels: vec![tops.into_iter()],
            is_reversed: false,
            max_depth: usize::MAX,
            follows_links: false,
            seen: HashSet::new(),
        }
    }

    /// Visits all that is in the directory that `dir` leads to, if it leads to one.
    pub fn below(fs: &'a dyn ReadFs, dir: impl AsRef<Path>) -> Result<Self> {
        Ok(Self::new(fs, fs.entries(dir)?))
    }

    /// Takes the last top and the last name first. A directory still comes before what it holds.
    pub fn reversed(mut self) -> Self {
        self.is_reversed = true;
        self
    }

    /// Goes no more than `depth` names below a top.
    pub fn max_depth(mut self, depth: usize) -> Self {
        self.max_depth = depth;
        self
    }

    /// Yields what each link leads to in the link's place, and no real path twice.
    pub fn following_links(mut self) -> Self {
        self.follows_links = true;
        self
    }

    fn next_path(&mut self) -> Option<PathBuf> {
        loop {
            let level = self.levels.last_mut()?;
            let path = if self.is_reversed {
                level.next_back()
            } else {
                level.next()
            };
            if path.is_some() {
                return path;
            }
            self.levels.pop();
        }
    }

    fn visit(&mut self, path: PathBuf) -> Result<Option<Visited>> {
        let found = if self.follows_links {
            let found = self.fs.find(path)?;
            found.filter(|(real, _)| self.seen.insert(real.clone()))
        } else {
            self.fs.stat(&path)?.map(|stat| (path, stat))
        };
        let Some((real, stat)) = found else {
            return Ok(None);
        };
        if stat.kind == Kind::Directory && self.levels.len() <= self.max_depth {
            if self.levels.len() > MAX_LEVELS {
                refuse!(
                    "{:.60}… in the image is nested deeper than the limit of {MAX_LEVELS} levels; its filesystem may have a loop of directories, so check it with fsck",
                    real.to_string_lossy()
                );
            }
            self.levels.push(self.fs.sorted_paths(&real)?.into_iter());
        }
        Ok(Some(Visited { real, stat }))
    }
}

impl Iterator for Walk<'_> {
    type Item = Result<Visited>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let path = self.next_path()?;
            if let Some(visited) = self.visit(path).transpose() {
                return Some(visited);
            }
        }
    }
}
