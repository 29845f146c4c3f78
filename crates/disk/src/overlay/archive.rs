//! What the overlays that are one file have in common.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::Result;
use nodebake_core::plan::Plan;
use nodebake_core::publish;

/// The time in archives without `SOURCE_DATE_EPOCH`: the start of 1980, the earliest that zip holds.
const FIXED_TIME: u64 = 315_532_800;
const BUFFER: usize = 256 << 10;

/// Makes the file, which is private if `overlay` holds secrets. `write` is handed it, and the time
/// to give each member.
pub fn create(
    overlay: &Plan,
    path: &Path,
    write: impl FnOnce(&mut BufWriter<File>, u64) -> Result<()>,
) -> Result<()> {
    let time = publish::source_date()?.unwrap_or(FIXED_TIME);
    let file = publish::create(path, overlay.holds_secrets())?;
    let mut out = BufWriter::with_capacity(BUFFER, file);
    write(&mut out, time)?;
    Ok(out.flush()?)
}
