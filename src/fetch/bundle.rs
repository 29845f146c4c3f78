//! A bundle: one tar of `bundle.toml`, in the lock file's format, and of the blobs that it needs.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result};
use nodebake_core::digest::Digest;
use nodebake_core::error::{bad_input, refuse};
use nodebake_core::publish::{self, Scratch};
use nodebake_core::untar::HeaderLimit;

use super::Downloads;
use super::cache::{CHUNK, Cache, WrongDigest};
use super::lock::Pins;
use super::pack;
use crate::node::locked::LockedVersions;

const INDEX: &str = "bundle.toml";
const MAX_INDEX_BYTES: u64 = 8 << 20;
const REMEDY: &str = "copy it again, or make one with `nodebake fetch --output`";

pub fn write(
    path: &Path,
    force: bool,
    downloads: &Downloads,
    versions: LockedVersions,
    cache: &Cache,
) -> Result<()> {
    let blobs = downloads.values().flat_map(|fetched| fetched.blobs.clone());
    let scratch = Scratch::beside(path)?;
    let draft = scratch.path().join("bundle");
    let mut bundle = pack::create(&draft)?;
    bundle
        .text(INDEX, &Pins::of(downloads, versions).to_text()?)
        .and_then(|()| pack::finish_with_blobs(bundle, &blobs.collect(), cache))
        .with_context(|| format!("writing {}", path.display()))?;
    publish::publish_file(&draft, path, force)
}

/// Returns the bundle's index. Given a cache, it also checks each blob and stores it there.
pub fn read(path: &Path, cache: Option<&Cache>) -> Result<Pins> {
    let name = path.display();
    let damaged = || bad_input!("{name}: this is not a complete bundle; {REMEDY}");
    let file = File::open(path).map_err(|error| bad_input!("{name}: cannot read it: {error}"))?;
    let length = file.metadata()?.len();
    let meter = HeaderLimit::default();
    let mut archive = tar::Archive::new(meter.on(BufReader::with_capacity(CHUNK, file)));
    let mut entries = meter.entries(archive.entries_with_seek().map_err(|_| damaged())?);
    let index = entries.next().and_then(Result::ok);
    let index = index.filter(|entry| *entry.path_bytes() == *INDEX.as_bytes());
    let mut text = String::new();
    let mut index = index.ok_or_else(damaged)?.take(MAX_INDEX_BYTES);
    index.read_to_string(&mut text).map_err(|_| damaged())?;
    let pins = Pins::parse(&text, &path.join(INDEX), REMEDY)?;
    let Some(cache) = cache else {
        return Ok(pins);
    };
    for entry in entries {
        let entry = entry.map_err(|_| damaged())?;
        let member = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        let is_complete = entry.header().entry_type().is_file()
            && entry.raw_file_position().saturating_add(entry.size()) <= length;
        let digest = member
            .rsplit('/')
            .next()
            .and_then(|hex| hex.parse::<Digest>().ok());
        let digest = digest.filter(|_| is_complete).ok_or_else(damaged)?;
        match cache.store(&digest, entry) {
            Err(error) if error.is::<WrongDigest>() => {
                refuse!("{name}: {member}: {error}; {REMEDY}")
            }
            other => other?,
        }
    }
    Ok(pins)
}
