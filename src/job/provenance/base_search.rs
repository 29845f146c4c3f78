//! Lists a base's own Go programs, and keeps the list in the cache under the base's digest.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use nodebake_core::cache::{DigestCache, LAYOUT};
use nodebake_core::digest::Digest;
use nodebake_core::facts::go_programs;
use nodebake_core::go::FoundPrograms;
use nodebake_core::platform::{EngineName, Os};
use nodebake_core::publish;
use nodebake_core::report::Reporter;
use nodebake_disk::{Base, OpenBase};

pub struct BaseSearch<'a> {
    pub base: &'a Base,
    pub engine: EngineName,
    pub cache: Option<PathBuf>,
    pub digests: &'a DigestCache,
}

impl BaseSearch<'_> {
    pub fn run(&self, opened: &mut OpenBase, report: &dyn Reporter) -> Result<FoundPrograms> {
        if opened.facts.os != Os::Linux {
            return Ok(FoundPrograms::default());
        }
        let entry = self.cache_entry(report)?;
        if let Some(kept) = entry.as_deref().and_then(read_own) {
            return Ok(kept);
        }
        let installed = &opened.facts.installed;
        let found = (opened.copy).with_files(|fs| go_programs::search(fs, installed))?;
        report.cancellation().check()?;
        if let Some(entry) = entry.filter(|_| found.gap.is_none()) {
            // A cache that cannot be written only makes the next bake search again.
            let _ = keep(&found, &entry);
        }
        Ok(found)
    }

    /// Only a search through libguestfs is cached. The direct engine ends its search before the base
    /// is hashed.
    fn cache_entry(&self, report: &dyn Reporter) -> Result<Option<PathBuf>> {
        let is_cached = self.engine == EngineName::Guestfs && self.base.is_one_file();
        let Some(cache) = self.cache.as_ref().filter(|_| is_cached) else {
            return Ok(None);
        };
        let (digest, _) = self.base.measure(self.digests, report.cancellation())?;
        // Another release of nodebake may search in other places.
        let key = Digest::of(format!("{} {digest}", env!("CARGO_PKG_VERSION")));
        Ok(Some(cache.join(LAYOUT).join("programs").join(key.hex())))
    }
}

/// Another user's entry could hide a program, and so counts as missing.
fn read_own(entry: &Path) -> Option<FoundPrograms> {
    let is_own = fs::metadata(entry).ok()?.uid() == rustix::process::geteuid().as_raw();
    let bytes = fs::read(entry).ok().filter(|_| is_own)?;
    serde_json::from_slice(&bytes).ok()
}

fn keep(found: &FoundPrograms, entry: &Path) -> Result<()> {
    fs::create_dir_all(publish::parent(entry))?;
    publish::write_file(entry, &serde_json::to_vec(found)?, 0o600, true)
}
