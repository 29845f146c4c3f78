//! Unpacks a release's `.tar.gz` into one flat folder.

use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::path::{Component, Path};

use anyhow::{Context, Result, ensure};
use flate2::bufread::MultiGzDecoder;
use nodebake_core::untar::HeaderLimit;

const MAX_MEMBERS: usize = 1_000;
/// The largest allowed ratio of unpacked to packed size. Programs compress to about a third, so a
/// far higher ratio indicates a decompression bomb.
const MAX_EXPANSION: u64 = 50;
/// Any archive may unpack to this many bytes, whatever its ratio.
const ALWAYS_ALLOWED_BYTES: u64 = 1 << 20;

/// Unpacks only regular files, each under its base name, so that no entry can be written outside
/// `dir`.
pub fn unpack(archive: &Path, dir: &Path) -> Result<()> {
    let file = File::open(archive)?;
    let limit = file
        .metadata()?
        .len()
        .saturating_mul(MAX_EXPANSION)
        .max(ALWAYS_ALLOWED_BYTES);
    fs::create_dir(dir)?;
    let meter = HeaderLimit::default();
    let mut archive =
        tar::Archive::new(meter.on(MultiGzDecoder::new(BufReader::new(file)).take(limit)));
    for (count, entry) in meter.entries(archive.entries()?).enumerate() {
        ensure!(
            count < MAX_MEMBERS,
            "the archive has more entries than the limit of {MAX_MEMBERS}"
        );
        let mut entry = entry.context("it is not a complete .tar.gz archive")?;
        let path = entry.path()?.into_owned();
        let size = entry.size();
        ensure!(
            entry.raw_file_position().saturating_add(size) < limit,
            "the archive expands to more than {MAX_EXPANSION} times its size"
        );
        let is_inside = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        ensure!(
            path.components().all(is_inside),
            "the archive's entry {path:?} leads outside the archive"
        );
        let is_file = entry.header().entry_type().is_file();
        if is_file && let Some(name) = path.file_name() {
            let copied = File::create_new(dir.join(name))
                .and_then(|mut file| io::copy(&mut entry, &mut file))
                .with_context(|| format!("unpacking the archive's entry {path:?}"))?;
            ensure!(copied == size, "the archive's entry {path:?} is truncated");
        }
    }
    Ok(())
}
