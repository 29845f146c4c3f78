//! Unpacks a release's `.tar.gz` into one flat folder.

use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::path::{Component, Path};

use anyhow::{Context, Result, ensure};
use flate2::bufread::MultiGzDecoder;
use nodebake_core::untar::Meter;

const MAX_MEMBERS: usize = 1_000;
/// Programs shrink to about a third; far more than that is a decompression bomb.
const MAX_EXPANSION: u64 = 50;
const ALWAYS_ALLOWED: u64 = 1 << 20;

/// Takes regular files only, each under its last name, so that no member can lead outside `dir`.
pub fn unpack(archive: &Path, dir: &Path) -> Result<()> {
    let file = File::open(archive)?;
    let limit = file
        .metadata()?
        .len()
        .saturating_mul(MAX_EXPANSION)
        .max(ALWAYS_ALLOWED);
    fs::create_dir(dir)?;
    let meter = Meter::default();
    let mut archive =
        tar::Archive::new(meter.on(MultiGzDecoder::new(BufReader::new(file)).take(limit)));
    for (count, entry) in meter.entries(archive.entries()?).enumerate() {
        ensure!(
            count < MAX_MEMBERS,
            "it has more members than the limit of {MAX_MEMBERS}"
        );
        let mut entry = entry.context("it is not a whole .tar.gz archive")?;
        let path = entry.path()?.into_owned();
        let size = entry.size();
        ensure!(
            entry.raw_file_position().saturating_add(size) < limit,
            "it expands more than {MAX_EXPANSION} times"
        );
        let is_inside = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        ensure!(
            path.components().all(is_inside),
            "its member {path:?} leads outside it"
        );
        let is_file = entry.header().entry_type().is_file();
        if let Some(name) = path.file_name().filter(|_| is_file) {
            let copied = File::create_new(dir.join(name))
                .and_then(|mut file| io::copy(&mut entry, &mut file))
                .with_context(|| format!("unpacking its member {path:?}"))?;
            ensure!(copied == size, "its member {path:?} is cut short");
        }
    }
    Ok(())
}
