//! The IDs in a disk image. qemu-img draws them at random, and has no option to set them.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result};
use crc::{CRC_32_ISCSI, Crc};
use nodebake_core::sparse;
use ring::digest::{SHA256, digest};

/// Derives an ID from the image's name and time.
pub fn new(path: &Path, time: u64) -> [u8; 16] {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    let digest = digest(&SHA256, &[name, &time.to_be_bytes()].concat());
    digest.as_ref().first_chunk().copied().unwrap_or_default()
}

fn read(file: &File, offset: u64, length: usize) -> Result<Vec<u8>> {
    let mut bytes = vec![0; length];
    file.read_exact_at(&mut bytes, offset)?;
    Ok(bytes)
}

/// Sets a VMDK's ID, which is a line of the descriptor. The descriptor is text in the 20 sectors
/// after the header.
pub fn of_vmdk(file: &File, id: [u8; 16]) -> Result<()> {
    const LENGTH: usize = 20 * 512;
    let text = read(file, 512, LENGTH)?;
    let line = |line: &[u8]| {
        if line.starts_with(b"CID=") {
            format!("CID={}\n", hex::encode(&id[..4])).into_bytes()
        } else {
            line.to_vec()
        }
    };
    // The descriptor may have been longer before qemu-img last changed it.
    let end = text.iter().position(|byte| *byte == 0).unwrap_or(LENGTH);
    let mut text: Vec<_> = text[..end]
        .split_inclusive(|byte| *byte == b'\n')
        .flat_map(line)
        .collect();
    text.resize(LENGTH, 0);
    Ok(file.write_all_at(&text, 512)?)
}

/// Sets a VHDX's IDs. The offsets are from Microsoft's MS-VHDX.
pub fn of_vhdx(file: &File, id: [u8; 16]) -> Result<()> {
    const METADATA: u128 = 0x06a2_7c8b_9047_9a4b_b8fe_575f_050f_886e;
    const DISK_ID: u128 = 0xab12_cabe_e6b2_2345_93ef_c309_e000_c746;
    let number =
        |bytes: &[u8]| (bytes.iter().rev()).fold(0, |sum, byte| sum << 8 | u64::from(*byte));
    // A VHDX has two copies of its header.
    for (sequence, offset) in [(1u64, 64 << 10), (2, 128 << 10)] {
        let mut header = read(file, offset, 4096)?;
        // These fields are the checksum, the sequence number, the IDs of the last writes, and the
        // ID of a log to replay.
        header[4..64]
            .copy_from_slice(&[&[0; 4][..], &sequence.to_le_bytes(), &id, &id, &[0; 16]].concat());
        let sum = Crc::<u32>::new(&CRC_32_ISCSI).checksum(&header);
        header[4..8].copy_from_slice(&sum.to_le_bytes());
        file.write_all_at(&header, offset)?;
        let log = number(&header[72..80]);
        sparse::zero(file, log..log + number(&header[68..72]))?;
    }
    // An entry of either table has 32 bytes: an ID, and then an offset.
    let find = |entries: u64, key: u128, width: usize| {
        let table = read(file, entries, 1024)?;
        let entry = table
            .chunks(32)
            .find(|entry| entry.starts_with(&key.to_be_bytes()));
        let entry = entry.context("qemu-img wrote a VHDX in an unknown way")?;
        anyhow::Ok(number(&entry[16..16 + width]))
    };
    // The region table starts at 192 KiB, with a header of 16 bytes. The metadata table has a
    // header of 32.
    let metadata = find((192 << 10) + 16, METADATA, 8)?;
    Ok(file.write_all_at(&id, metadata + find(metadata + 32, DISK_ID, 4)?)?)
}
