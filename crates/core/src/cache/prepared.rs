//! The cache of prepared bases. The least recently used entries make room for new ones.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};

use crate::digest::Digest;
use crate::publish::{self, Scratch};

pub struct PreparedCache {
    dir: PathBuf,
    /// The most bytes that all entries may take together.
    limit: u64,
}

pub struct Kept {
    pub path: PathBuf,
    pub size: u64,
    pub used: SystemTime,
}

impl PreparedCache {
    pub fn within(cache: &Path, limit: u64) -> Self {
        Self {
            dir: cache.join(super::LAYOUT).join("prepared"),
            limit,
        }
    }

    /// Opens an entry. Another user's entry could hold anything, and so counts as missing.
    pub fn open(&self, key: &Digest) -> Option<File> {
        let file = File::open(self.dir.join(key.hex())).ok()?;
        let _ = file.set_modified(SystemTime::now());
        (file.metadata().ok()?.uid() == rustix::process::geteuid().as_raw()).then_some(file)
    }

    pub fn put(&self, key: &Digest, write: impl FnOnce(&File) -> Result<()>) -> Result<()> {
        let writing = || format!("writing in {}", self.dir.display());
        fs::create_dir_all(publish::parent(&self.dir)).with_context(writing)?;
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&self.dir)
            .with_context(writing)?;
        let scratch = Scratch::within(&self.dir)?;
        let draft = scratch.path().join("entry");
        let file = publish::create(&draft, true).with_context(writing)?;
        // The entry is not synced, as damage from a power failure is detected when the entry is read.
        write(&file).with_context(writing)?;
        let size = file.metadata()?.len();
        ensure!(
            size <= self.limit,
            "the prepared base is larger than --cache-limit"
        );
        self.shrink_to(self.limit - size)?;
        fs::rename(draft, self.dir.join(key.hex())).with_context(writing)
    }

    /// The entries, with the most recently used first.
    pub fn entries(&self) -> Vec<Kept> {
        let kept = |entry: fs::DirEntry| {
            let metadata = entry
                .metadata()
                .ok()
                .filter(|metadata| metadata.is_file())?;
            Some(Kept {
                path: entry.path(),
                size: metadata.len(),
                used: metadata.modified().ok()?,
            })
        };
        let entries = fs::read_dir(&self.dir).into_iter().flatten().flatten();
        let mut all: Vec<_> = entries.filter_map(kept).collect();
        all.sort_by_key(|entry| std::cmp::Reverse(entry.used));
        all
    }

    /// Removes the least recently used entries until the rest fit in `bytes`. A bake that is
    /// reading an entry keeps it open, and so is not harmed.
    pub fn shrink_to(&self, bytes: u64) -> Result<()> {
        let mut total = 0;
        for Kept { path, size, .. } in self.entries() {
            total += size;
            if total > bytes
                && let Err(error) = fs::remove_file(&path)
                && path.exists()
            {
                return Err(error).with_context(|| format!("removing {}", path.display()));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn the_entry_that_was_used_longest_ago_makes_room() {
        let dir = tempfile::tempdir().unwrap();
        let cache = PreparedCache::within(dir.path(), 25);
        let put = |name, size| {
            cache.put(&Digest::of(name), |mut file| {
                Ok(file.write_all(&vec![0; size])?)
            })
        };
        put("used", 10).unwrap();
        put("unused", 10).unwrap();
        cache
            .open(&Digest::of("unused"))
            .unwrap()
            .set_modified(SystemTime::UNIX_EPOCH)
            .unwrap();
        put("new", 10).unwrap();
        assert!(put("huge", 26).is_err());
        assert_eq!(
            ["used", "unused", "new", "huge"].map(|name| cache.open(&Digest::of(name)).is_some()),
            [true, false, true, false]
        );
    }
}
