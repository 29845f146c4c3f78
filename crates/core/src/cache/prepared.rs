//! The files of prepared bases. Those that were used longest ago make room for new ones.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};

use crate::digest::Digest;
use crate::publish::{self, Scratch};

pub struct PreparedCache {
    dir: PathBuf,
    /// In bytes.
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

    /// Another user's entry could hold anything, and so counts as none.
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
        // It is not synced, as an entry that a power cut has harmed is found when it is read.
        write(&file).with_context(writing)?;
        let size = file.metadata()?.len();
        ensure!(size <= self.limit, "it is larger than --cache-limit");
        self.shrink_to(self.limit - size)?;
        fs::rename(draft, self.dir.join(key.hex())).with_context(writing)
    }

    /// The one that was used last comes first.
    pub fn entries(&self) -> Vec<Kept> {
        let kept = |entry: fs::DirEntry| {
            let metadata = entry.metadata().ok().filter(|it| it.is_file())?;
            Some(Kept {
                path: entry.path(),
                size: metadata.len(),
                used: metadata.modified().ok()?,
            })
        };
        let mut all = Vec::from_iter(
            fs::read_dir(&self.dir)
                .into_iter()
                .flatten()
                .flatten()
                .filter_map(kept),
        );
        all.sort_by_key(|it| std::cmp::Reverse(it.used));
        all
    }

    /// A bake that is reading an entry keeps it open, and so is not harmed.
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
            ["used", "unused", "new", "huge"].map(|it| cache.open(&Digest::of(it)).is_some()),
            [true, false, true, false]
        );
    }
}
