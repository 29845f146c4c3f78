//! A fixed VHD, as Azure takes it: the raw disk and a footer.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::save::{Image, Saved, Saver};

/// VHD timestamps count from the start of 2000, which is this Unix time.
const YEAR_2000: u64 = 946_684_800;
/// The largest cylinder, head and sector counts. They make readers use the exact size instead of
/// rounding it.
const GEOMETRY: [u8; 4] = [0xff, 0xff, 16, 255];
const FIXED_DISK_TYPE: u32 = 2;
const CHECKSUM_OFFSET: usize = 64;

pub fn save(saver: &Saver, image: &Image, path: &Path) -> Saved {
    saver.raw(&image.disk, path)?;
    let size = image.disk.size();
    let mut footer = [
        &b"conectix"[..],
        // These fields give the features and the version, and say that no other header follows.
        &2u32.to_be_bytes(),
        &0x1_0000u32.to_be_bytes(),
        &[0xff; 8],
        &(saver.time.saturating_sub(YEAR_2000) as u32).to_be_bytes(),
        // These fields give the creating program, its version and its host OS.
        b"nbak\0\x01\0\0Wi2k",
        &size.to_be_bytes(),
        &size.to_be_bytes(),
        &GEOMETRY,
        &FIXED_DISK_TYPE.to_be_bytes(),
        &[0; 4],
        &saver.id_of(path),
    ]
    .concat();
    footer.resize(512, 0);
    let sum: u32 = footer.iter().map(|byte| u32::from(*byte)).sum();
    footer[CHECKSUM_OFFSET..CHECKSUM_OFFSET + 4].copy_from_slice(&(!sum).to_be_bytes());
    let file = File::options().write(true).open(path)?;
    file.write_all_at(&footer, size)?;
    saver.read_back(path)
}
