//! Gets all the downloads that a command needs, and keeps the lock file.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, ensure};
use nodebake_core::digest::Digest;
use nodebake_core::error::{Failures, refuse};
use nodebake_core::plan::public_url;
use nodebake_core::report::Reporter;
use rayon::prelude::*;

use super::bundle;
use super::cache::Cache;
use super::fetched::{Downloads, Fetched};
use super::http::Http;
use super::lock::{self, Change, Pins, Replaced, versions_in_use};
use super::needed::NeededDownload;
use super::options::FetchOptions;
use super::session::{Missing, RELEASES_STAY, Session};
use crate::node::Cluster;
use crate::node::locked::{Locked, LockedVersions};

const PARALLEL_DOWNLOADS: usize = 4;

/// How far the cache and the lock file are trusted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CacheMode {
    /// Trusts a cached file that has not been written to.
    Use,
    /// Checks all that is cached against its digest.
    Check,
    /// Also asks the servers for every digest again. The lock file is left to
    /// [`Fetcher::renew_lock`].
    Update,
}

pub struct Fetcher<'a> {
    pub cluster: &'a Cluster,
    pub options: &'a FetchOptions,
    pub report: &'a dyn Reporter,
}

impl Fetcher<'_> {
    /// Gets all of the downloads or fails, and records them in the lock file.
    pub fn get(&self, all_needed: &BTreeSet<NeededDownload>, mode: CacheMode) -> Result<Downloads> {
        let lock_path = self.lock_path();
        if mode == CacheMode::Update && self.options.is_offline() {
            refuse!("--update needs the network; unset NODEBAKE_OFFLINE");
        }
        let locked = match mode {
            CacheMode::Update => Pins::default(),
            _ if all_needed.is_empty() => return Ok(Downloads::new()),
            _ => Pins::read(&lock_path)?,
        };
        let is_locked = |needed: &NeededDownload| {
            let pinned = locked.get(needed);
            pinned.is_some_and(|pinned| needed.stated().is_none_or(|stated| stated == pinned))
        };
        let unlocked: Vec<_> = all_needed
            .iter()
            .filter(|needed| !is_locked(needed))
            .collect();
        if self.options.locked && !unlocked.is_empty() {
            refuse!(
                "{}: --locked forbids adding these downloads; run `nodebake fetch` without --locked, and commit the lock file:{}",
                lock_path.display(),
                listed(&unlocked)
            );
        }
        let cache = self.cache(mode)?;
        let bundled = self.bundled(&cache)?;
        let pinned = |needed: &_| locked.get(needed).or(bundled.get(needed));
        let downloads = self.get_all(all_needed, &cache, pinned)?;
        if mode == CacheMode::Update {
            self.check_releases_unchanged(&downloads, &cache)?;
        } else if !unlocked.is_empty() {
            let pins = Pins::of(&downloads, versions_in_use(self.cluster));
            pins.add_to(&lock_path, &self.cluster.spec)?;
        }
        Ok(downloads)
    }

    /// Fails if a released file has other bytes than the lock file records.
    fn check_releases_unchanged(&self, downloads: &Downloads, cache: &Cache) -> Result<()> {
        let now = Pins::of(downloads, LockedVersions::default());
        let mut messages = Vec::new();
        for Replaced {
            url,
            pinned,
            served,
        } in lock::replaced_releases(&self.readable_pins(), &now)
        {
            // An offline run without a lock file would otherwise take the refused file.
            cache.remember(&url, &pinned)?;
            messages.push(format!(
                "{}: the server has {served}, but {} records {pinned}, and {RELEASES_STAY}",
                public_url(&url),
                self.lock_path().display()
            ));
        }
        ensure!(messages.is_empty(), Failures(messages));
        Ok(())
    }

    /// Returns the lock file's pins, or none if it is damaged, as an update replaces such a file.
    fn readable_pins(&self) -> Pins {
        let pins = Pins::read(&self.lock_path()).unwrap_or_default();
        pins.migrated(&self.cluster.spec)
    }

    /// Pins `downloads` and `versions`, and returns what that changed. `are_all` says that they cover
    /// every cluster which uses the lock file, in which case every other pin is dropped.
    pub fn renew_lock(
        &self,
        downloads: &Downloads,
        versions: LockedVersions,
        are_all: bool,
    ) -> Result<Vec<Change>> {
        let path = self.lock_path();
        if downloads.is_empty() && !path.exists() {
            return Ok(Vec::new());
        }
        let before = self.readable_pins();
        let pins = Pins::of(downloads, versions);
        if are_all {
            pins.write(&path)?;
        } else {
            pins.add_to(&path, &self.cluster.spec)?;
        }
        Ok(lock::changes(&before, &self.readable_pins()))
    }

    /// Returns the downloads whose digests the spec or the lock file gives. It does not read the cache.
    pub fn pinned(&self, all_needed: &BTreeSet<NeededDownload>) -> Result<Downloads> {
        let locked = Pins::read(&self.lock_path())?;
        let pinned = |needed: &NeededDownload| {
            let fetched = Fetched {
                digest: needed.stated().or(locked.get(needed))?,
                path: None,
                blobs: BTreeSet::new(),
            };
            Some((needed.clone(), fetched))
        };
        Ok(all_needed.iter().filter_map(pinned).collect())
    }

    /// Gets what the servers have now, and leaves the lock file alone.
    pub fn get_latest(&self, all_needed: &BTreeSet<NeededDownload>) -> Result<Downloads> {
        self.get_all(all_needed, &self.cache(CacheMode::Use)?, |_| None)
    }

    /// Returns the locked downloads, with a path for each that is cached. It uses no network, and
    /// changes no lock file.
    pub fn peek(&self, all_needed: &BTreeSet<NeededDownload>) -> Result<Downloads> {
        if all_needed.is_empty() {
            return Ok(Downloads::new());
        }
        let locked = Pins::read(&self.lock_path())?;
        let cache = self.cache(CacheMode::Use).ok();
        let peek = |needed: &NeededDownload| {
            let digest = locked.get(needed)?;
            let cached = cache.as_ref().and_then(|cache| {
                let session = Session::new(needed, cache, None, &self.cluster.spec);
                session.get(Some(digest.clone())).ok()
            });
            let fetched = cached.unwrap_or(Fetched {
                digest,
                path: None,
                blobs: BTreeSet::new(),
            });
            Some((needed.clone(), fetched))
        };
        Ok(all_needed.iter().filter_map(peek).collect())
    }

    /// Returns the versions and image names that the bundle and the lock file pin. The lock file
    /// takes precedence. A damaged file is ignored here, as the code that reads it later reports
    /// the damage.
    pub fn locked(&self) -> Locked {
        let bundled = (self.options.bundle.iter()).map(|path| bundle::read(path, None));
        let mut locked = Locked::default();
        for pins in bundled.chain([Pins::read(&self.lock_path())]).flatten() {
            pins.settle(&mut locked, &self.cluster.spec);
        }
        locked
    }

    pub fn write_bundle(
        &self,
        downloads: &Downloads,
        versions: LockedVersions,
        path: &Path,
        force: bool,
    ) -> Result<()> {
        self.report.stage("Writing the bundle");
        bundle::write(
            path,
            force,
            downloads,
            versions,
            &self.cache(CacheMode::Use)?,
        )
    }

    fn get_all(
        &self,
        all_needed: &BTreeSet<NeededDownload>,
        cache: &Cache,
        pinned: impl Fn(&NeededDownload) -> Option<Digest> + Sync,
    ) -> Result<Downloads> {
        let http = if self.options.is_offline() {
            None
        } else {
            Some(Http::new(self.private_roots()?, self.report))
        };
        // The platforms of one image are fetched one after another, so that its tag is looked up
        // once.
        let all_needed: Vec<_> = all_needed.iter().collect();
        let groups: Vec<_> = all_needed
            .chunk_by(|left, right| left.name() == right.name())
            .collect();
        let has_failed = AtomicBool::new(false);
        let get_group = |group: &&[&NeededDownload]| {
            let mut results = Vec::new();
            let mut settled = None;
            for &needed in group
                .iter()
                .take_while(|_| !has_failed.load(Ordering::Relaxed))
            {
                let session = Session::new(needed, cache, http.as_ref(), &self.cluster.spec);
                let result = session.get(pinned(needed).or(settled.clone()));
                match &result {
                    Ok(fetched) => settled = Some(fetched.digest.clone()),
                    Err(error) if error.is::<Missing>() => {}
                    Err(_) => has_failed.store(true, Ordering::Relaxed),
                }
                results.push((needed.clone(), result));
            }
            results
        };
        let pool = rayon::ThreadPoolBuilder::new()
            .num_threads(PARALLEL_DOWNLOADS)
            .build()?;
        let results: Vec<_> =
            pool.install(|| groups.par_iter().with_max_len(1).map(get_group).collect());
        let mut downloads = Downloads::new();
        let mut missing = Vec::new();
        for (needed, result) in results.into_iter().flatten() {
            match result {
                Ok(fetched) => drop(downloads.insert(needed, fetched)),
                Err(error) if error.is::<Missing>() => missing.push(needed),
                Err(error) => return Err(error),
            }
        }
        match (listed(&missing), &self.options.bundle) {
            _ if missing.is_empty() => Ok(downloads),
            (list, Some(bundle)) => refuse!(
                "{} is missing these downloads; create the bundle again with `nodebake fetch --output`, from the same spec and lock file:{list}",
                bundle.display()
            ),
            (list, None) => refuse!(
                "nodebake is offline, and the cache is missing these downloads; run `nodebake fetch` online, name them under `artifacts`, or leave them out with --skip-tags artifacts:{list}"
            ),
        }
    }

    /// Loads the blobs of `--bundle` into the cache, and returns the bundle's pins.
    pub(super) fn bundled(&self, cache: &Cache) -> Result<Pins> {
        let bundle = self.options.bundle.as_ref();
        bundle.map_or(Ok(Pins::default()), |path| bundle::read(path, Some(cache)))
    }

    pub fn lock_path(&self) -> PathBuf {
        self.options
            .lock
            .clone()
            .unwrap_or_else(|| self.cluster.spec.host_path(lock::FILE))
    }

    pub(super) fn cache(&self, mode: CacheMode) -> Result<Cache<'_>> {
        Cache::new(
            &self.options.cache_dir()?,
            mode != CacheMode::Use,
            self.report.cancellation(),
        )
    }

    /// Reads the certificates in `artifacts.ca`, and returns each as DER.
    pub(super) fn private_roots(&self) -> Result<Vec<Vec<u8>>> {
        let Some(path) = &self.cluster.spec.artifacts.ca else {
            return Ok(Vec::new());
        };
        let spec = &self.cluster.spec;
        crate::node::pki::read_certificates(&spec.host_path(path))
            .map_err(|cause| spec.fault(&["artifacts", "ca"], cause))
    }
}

fn listed(items: &[impl std::fmt::Display]) -> String {
    items.iter().map(|item| format!("\n  {item}")).collect()
}
