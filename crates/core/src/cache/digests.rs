//! Caches the digests of large files, for as long as the files do not change.

use std::collections::HashMap;
use std::fs::{self, DirBuilder, File, Metadata};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use anyhow::Result;

use crate::digest::Digest;
use crate::report::Cancellation;

const MIN_CACHED_SIZE: u64 = 1 << 20;
/// How old a file must be before its digest is cached, as a second change within one tick of the
/// filesystem's clock would not show.
const SETTLING_TIME: Duration = Duration::from_secs(2);
/// The magic numbers of ext, XFS, btrfs, ZFS, F2FS, tmpfs and overlayfs. On these filesystems, each
/// write sets a time that no program can set back.
const TRUSTED_FILESYSTEMS: [u32; 7] = [
    0xef53,
    0x5846_5342,
    0x9123_683e,
    0x2fc1_2fc1,
    0xf2f5_2010,
    0x0102_1994,
    0x794c_7630,
];

/// A cache of file digests. The default one stores nothing on disk.
#[derive(Default)]
pub struct DigestCache {
    dir: Option<PathBuf>,
    remembered: Arc<RunDigests>,
}

/// The digests and sizes that this run has computed, by each file's stamp. They are kept even for a
/// file that has just changed, as a run hashes the same files several times.
pub type RunDigests = Mutex<HashMap<String, (Digest, u64)>>;

impl DigestCache {
    pub fn within(cache: Option<PathBuf>, remembered: Arc<RunDigests>) -> Self {
        Self {
            dir: cache.map(|dir| dir.join(super::LAYOUT).join("digests")),
            remembered,
        }
    }

    /// The digest and the size of a file.
    pub fn of_file(&self, file: &File, cancellation: &Cancellation) -> Result<(Digest, u64)> {
        let metadata = file.metadata()?;
        let lock = || {
            self.remembered
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
        };
        if !metadata.is_file() || metadata.len() < MIN_CACHED_SIZE {
            return Digest::of_file(file, cancellation);
        }
        let known = lock().get(&stamp(&metadata)).cloned();
        let measured = known.map_or_else(|| self.of_large_file(file, cancellation), Ok)?;
        lock().insert(stamp(&metadata), measured.clone());
        Ok(measured)
    }

    fn of_large_file(&self, file: &File, cancellation: &Cancellation) -> Result<(Digest, u64)> {
        let before = file.metadata()?;
        let now = SystemTime::now();
        let is_trusted = rustix::fs::fstatfs(file)
            .is_ok_and(|filesystem| TRUSTED_FILESYSTEMS.contains(&(filesystem.f_type as u32)));
        let Some(dir) = self.dir.as_ref().filter(|_| is_trusted) else {
            return Digest::of_file(file, cancellation);
        };
        // Three hex digits give 4,096 slots for all files, which limits the folder's size.
        let slot = dir.join(format!(
            "{:.3}",
            Digest::of(format!("{} {}", before.dev(), before.ino())).hex()
        ));
        // An entry is the digest, and a checksum of the digest with the file's metadata. The checksum reveals a changed
        // file or a damaged entry.
        let entry = |digest: &Digest, state: &Metadata| {
            format!(
                "{} {}",
                digest.hex(),
                Digest::of(format!("{digest} {}", stamp(state))).hex()
            )
        };
        let is_own = fs::metadata(&slot)
            .is_ok_and(|metadata| metadata.uid() == rustix::process::geteuid().as_raw());
        let text = fs::read_to_string(&slot)
            .ok()
            .filter(|_| is_own)
            .unwrap_or_default();
        let kept = text.split(' ').next().and_then(|hex| hex.parse().ok());
        if let Some(digest) = kept.filter(|digest| entry(digest, &before) == text) {
            return Ok((digest, before.len()));
        }
        // The file is synced first, as a mapped page that is dirty could be written again without updating any
        // timestamp.
        let changed =
            SystemTime::UNIX_EPOCH + Duration::from_secs(before.ctime().unsigned_abs() + 1);
        let has_settled = changed + SETTLING_TIME < now && file.sync_data().is_ok();
        let (digest, size) = Digest::of_file(file, cancellation)?;
        if has_settled && stamp(&file.metadata()?) == stamp(&before) {
            let made = DirBuilder::new().recursive(true).mode(0o755).create(dir);
            let _ = made.and_then(|()| fs::write(slot, entry(&digest, &before)));
        }
        Ok((digest, size))
    }
}

/// Text that changes whenever the file is written or replaced.
fn stamp(metadata: &Metadata) -> String {
    format!(
        "{:?}",
        (
            metadata.dev(),
            metadata.ino(),
            metadata.len(),
            metadata.ctime(),
            metadata.ctime_nsec(),
            metadata.mtime(),
            metadata.mtime_nsec()
        )
    )
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;

    #[test]
    fn a_digest_is_kept_once_its_file_has_settled_and_never_outlives_a_change() {
        let dir = tempfile::tempdir().unwrap();
        let cache = DigestCache::within(Some(dir.path().into()), Arc::default());
        let file = tempfile::tempfile().unwrap();
        let digest = || {
            cache
                .of_large_file(&file, &Cancellation::default())
                .unwrap()
                .0
        };
        let slots = || {
            let entries = fs::read_dir(cache.dir.as_ref().unwrap());
            entries.into_iter().flatten().collect::<Vec<_>>()
        };
        let mut bytes = vec![1; MIN_CACHED_SIZE as usize];
        file.write_all_at(&bytes, 0).unwrap();
        let written = SystemTime::now();
        while slots().is_empty() {
            assert_eq!(digest(), Digest::of(&bytes));
            assert!(written.elapsed().unwrap() < Duration::from_secs(60));
            std::thread::sleep(Duration::from_millis(200));
        }
        assert!(written.elapsed().unwrap() >= SETTLING_TIME);
        let cancelled = Cancellation::default();
        cancelled.cancel();
        assert!(
            cache.of_large_file(&file, &cancelled).is_ok(),
            "it was read again"
        );

        let slot = slots().remove(0).unwrap().path();
        let whole = fs::read_to_string(&slot).unwrap();
        fs::write(
            &slot,
            whole.replacen(Digest::of(&bytes).hex(), Digest::of("").hex(), 1),
        )
        .unwrap();
        assert_eq!(digest(), Digest::of(&bytes));

        let modified = file.metadata().unwrap().modified().unwrap();
        bytes[0] = 2;
        file.write_all_at(&bytes, 0).unwrap();
        file.set_modified(modified).unwrap();
        assert_eq!(digest(), Digest::of(&bytes));
    }
}
