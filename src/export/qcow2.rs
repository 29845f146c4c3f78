//! Saves layers as a qcow2 file over a backing file.
//!
//! qemu-img can do this only by comparing two whole disks, which takes as long as copying one.
//! The layout is that of QEMU's `docs/interop/qcow2`: header, L1 table, data, L2 tables, refcounts.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use anyhow::{Result, ensure};

use crate::disk::{CLUSTER, Layer};
use crate::sparse;

const ENTRIES_PER_TABLE: u64 = CLUSTER / 8;
const COUNTS_PER_BLOCK: u64 = CLUSTER / 2;
/// Marks a cluster whose refcount is exactly one.
const COPIED: u64 = 1 << 63;
const READS_AS_ZEROS: u64 = 1;
const HEADER_LENGTH: u32 = 104;
const BACKING_FORMAT_EXTENSION: u32 = 0xe279_2aca;
const BACKING_NAME_OFFSET: u64 = 512;
const MAX_BACKING_NAME: usize = 1023;

pub struct Backing<'a> {
    /// Relative to the new file's directory.
    pub name: &'a str,
    pub format: &'a str,
}

/// Writes `layers`, lowest first, to the empty file `out`, as a disk of `size` bytes.
pub fn write(out: &File, size: u64, layers: &[Arc<Layer>], backing: &Backing) -> Result<()> {
    ensure!(
        backing.name.len() <= MAX_BACKING_NAME,
        "the backing file's name is too long"
    );
    let l1_entries = size.div_ceil(CLUSTER * ENTRIES_PER_TABLE);
    let mut end = CLUSTER + (l1_entries * 8).next_multiple_of(CLUSTER);
    let mut append = |bytes: &[u8]| {
        let at = end;
        end += (bytes.len() as u64).next_multiple_of(CLUSTER);
        out.write_all_at(bytes, at).map(|()| at)
    };
    let holders: BTreeMap<u64, &Layer> = layers
        .iter()
        .flat_map(|layer| layer.offsets().map(move |offset| (offset, layer.as_ref())))
        .collect();
    let mut tables: BTreeMap<u64, Vec<u8>> = BTreeMap::new();
    let mut cluster = vec![0; CLUSTER as usize];
    for (offset, layer) in holders {
        layer.read_at(&mut cluster, offset)?;
        let entry = match sparse::is_zero(&cluster) {
            true => READS_AS_ZEROS,
            false => append(&cluster)? | COPIED,
        };
        let index = offset / CLUSTER;
        let table = tables.entry(index / ENTRIES_PER_TABLE).or_default();
        table.resize((index % ENTRIES_PER_TABLE * 8) as usize, 0);
        table.extend(entry.to_be_bytes());
    }
    for (index, table) in tables {
        out.write_all_at(
            &(append(&table)? | COPIED).to_be_bytes(),
            CLUSTER + index * 8,
        )?;
    }
    let table_clusters = write_refcounts(out, end)?;
    let header = [
        &b"QFI\xfb"[..],
        &3u32.to_be_bytes(),
        &BACKING_NAME_OFFSET.to_be_bytes(),
        &(backing.name.len() as u32).to_be_bytes(),
        &CLUSTER.ilog2().to_be_bytes(),
        &size.to_be_bytes(),
        // No encryption.
        &[0; 4],
        &(l1_entries as u32).to_be_bytes(),
        &CLUSTER.to_be_bytes(),
        &end.to_be_bytes(),
        &(table_clusters as u32).to_be_bytes(),
        // No snapshots and no features.
        &[0; 36],
        // Refcounts have 2^4 bits.
        &4u32.to_be_bytes(),
        &HEADER_LENGTH.to_be_bytes(),
        &BACKING_FORMAT_EXTENSION.to_be_bytes(),
        &(backing.format.len() as u32).to_be_bytes(),
        backing.format.as_bytes(),
    ];
    out.write_all_at(&header.concat(), 0)?;
    Ok(out.write_all_at(backing.name.as_bytes(), BACKING_NAME_OFFSET)?)
}

/// Ends the file with a refcount table at `start`, and its blocks, which count each cluster once,
/// their own too. Returns the table's length in clusters.
fn write_refcounts(out: &File, start: u64) -> Result<u64> {
    let mut blocks = 1u64;
    let clusters = |blocks: u64| start / CLUSTER + blocks.div_ceil(ENTRIES_PER_TABLE) + blocks;
    while blocks * COUNTS_PER_BLOCK < clusters(blocks) {
        blocks += 1;
    }
    let first_block = (clusters(blocks) - blocks) * CLUSTER;
    let table = (0..blocks).flat_map(|block| (first_block + block * CLUSTER).to_be_bytes());
    out.write_all_at(&table.collect::<Vec<_>>(), start)?;
    out.write_all_at(
        &1u16.to_be_bytes().repeat(clusters(blocks) as usize),
        first_block,
    )?;
    out.set_len(clusters(blocks) * CLUSTER)?;
    Ok(blocks.div_ceil(ENTRIES_PER_TABLE))
}
