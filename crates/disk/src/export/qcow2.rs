//! Saves a disk as a qcow2 file, in one pass from its first byte to its last, so that it can be hashed meanwhile.
//!
//! The layout is that of QEMU's `docs/interop/qcow2`: header, L1 table, refcounts, L2 tables, plain
//! clusters, and last those that the base holds compressed, as they are.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::FileExt;

use anyhow::{Result, ensure};

use super::stream::Stream;
use crate::qcow2::{COMPRESSED, ENTRIES_PER_TABLE, READS_AS_ZEROS, SECTORS_SHIFT};
use crate::{CLUSTER_BYTES, ClusterEncoding, View};

const COUNTS_PER_BLOCK: u64 = CLUSTER_BYTES / 2;
/// Marks a cluster whose refcount is exactly one.
const COPIED: u64 = 1 << 63;
const HEADER_LENGTH: u32 = 104;
const BACKING_FORMAT_EXTENSION: u32 = 0xe279_2aca;
const BACKING_NAME_OFFSET: usize = 512;
const MAX_BACKING_NAME: usize = 1023;

/// A backing file, which holds the clusters that are not in the new file.
pub struct Backing<'a> {
    /// The name is relative to the new file's directory.
    pub name: &'a str,
    pub format: &'a str,
}

pub struct Qcow2Writer<'a> {
    disk: &'a View,
    backing: Option<Backing<'a>>,
    /// The clusters of each L2 table, by the table's number. They are in order, each with its
    /// offset on the disk.
    tables: BTreeMap<u64, Vec<(u64, ClusterEncoding<'a>)>>,
    /// The lengths of the file's parts, in clusters.
    l1: u64,
    refcount_table: u64,
    refcount_blocks: u64,
    plain: u64,
    packed: u64,
}

impl<'a> Qcow2Writer<'a> {
    /// `clusters` has the offsets of the disk's clusters that the file is to hold.
    pub fn of(
        disk: &'a View,
        clusters: &BTreeSet<u64>,
        backing: Option<Backing<'a>>,
    ) -> Result<Self> {
        ensure!(
            backing
                .as_ref()
                .is_none_or(|backing| backing.name.len() <= MAX_BACKING_NAME),
            "the backing file's name is too long"
        );
        let mut tables = BTreeMap::<_, Vec<_>>::new();
        let mut plain = 0;
        let mut packed = 0;
        for &start in clusters {
            let held = disk.held(start)?;
            match &held {
                ClusterEncoding::Zeros if backing.is_none() => continue,
                ClusterEncoding::Zeros => {}
                ClusterEncoding::Plain => plain += 1,
                ClusterEncoding::Packed(_, range) => packed += range.end - range.start,
            }
            tables
                .entry(start / CLUSTER_BYTES / ENTRIES_PER_TABLE)
                .or_default()
                .push((start, held));
        }
        // An L1 cluster points to L2 tables, each of which points to data clusters.
        let l1 = disk
            .size()
            .div_ceil(CLUSTER_BYTES * ENTRIES_PER_TABLE * ENTRIES_PER_TABLE)
            .max(1);
        let mut file = Self {
            disk,
            backing,
            tables,
            l1,
            refcount_table: 1,
            refcount_blocks: 1,
            plain,
            packed: packed.div_ceil(CLUSTER_BYTES),
        };
        // The refcounts count their own clusters too.
        while file.refcount_blocks * COUNTS_PER_BLOCK < file.size() / CLUSTER_BYTES {
            file.refcount_blocks += 1;
            file.refcount_table = file.refcount_blocks.div_ceil(ENTRIES_PER_TABLE);
        }
        Ok(file)
    }

    /// The size of the file, in bytes.
    pub fn size(&self) -> u64 {
        (self.first_table() + self.tables.len() as u64 + self.plain + self.packed) * CLUSTER_BYTES
    }

    fn first_table(&self) -> u64 {
        1 + self.l1 + self.refcount_table + self.refcount_blocks
    }

    pub fn write(&self, out: &mut Stream) -> Result<()> {
        let first_plain = self.first_table() + self.tables.len() as u64;
        let first_packed = first_plain + self.plain;
        let mut counts = vec![1u16; first_packed as usize];
        counts.resize((first_packed + self.packed) as usize, 0);
        let mut plain = first_plain * CLUSTER_BYTES;
        let mut packed = first_packed * CLUSTER_BYTES;
        let clusters = self.tables.values().flatten();
        let entries = clusters.map(|(_, held)| match held {
            ClusterEncoding::Zeros => READS_AS_ZEROS,
            ClusterEncoding::Plain => {
                plain += CLUSTER_BYTES;
                (plain - CLUSTER_BYTES) | COPIED
            }
            ClusterEncoding::Packed(_, range) => {
                let first = packed;
                let last = packed + range.end - range.start - 1;
                packed = last + 1;
                for count in
                    &mut counts[(first / CLUSTER_BYTES) as usize..=(last / CLUSTER_BYTES) as usize]
                {
                    *count = count.saturating_add(1);
                }
                COMPRESSED | (last / 512 - first / 512) << SECTORS_SHIFT | first
            }
        });
        let mut entries = entries.collect::<Vec<_>>().into_iter();

        write_padded(out, self.header(), 1)?;
        let places = (self.first_table()..).map(|cluster| (cluster * CLUSTER_BYTES) | COPIED);
        write_padded(out, table(self.tables.keys().copied().zip(places)), self.l1)?;
        let blocks = (0..self.refcount_blocks).map(|block| {
            (
                block,
                (1 + self.l1 + self.refcount_table + block) * CLUSTER_BYTES,
            )
        });
        write_padded(out, table(blocks), self.refcount_table)?;
        write_padded(
            out,
            counts
                .iter()
                .flat_map(|count| count.to_be_bytes())
                .collect(),
            self.refcount_blocks,
        )?;
        for members in self.tables.values() {
            let indices = members
                .iter()
                .map(|(start, _)| start / CLUSTER_BYTES % ENTRIES_PER_TABLE);
            write_padded(out, table(indices.zip(&mut entries)), 1)?;
        }
        self.write_data(out)?;
        out.put(&vec![0; (self.size() - packed) as usize])
    }

    /// Writes the plain clusters, and then the compressed ones.
    fn write_data(&self, out: &mut Stream) -> Result<()> {
        let clusters = || self.tables.values().flatten();
        for (start, _) in clusters().filter(|(_, held)| matches!(held, ClusterEncoding::Plain)) {
            out.fill(CLUSTER_BYTES as usize, |bytes| {
                self.disk.read_at(bytes, *start)
            })?;
        }
        for (_, held) in clusters() {
            if let ClusterEncoding::Packed(file, range) = held {
                out.fill((range.end - range.start) as usize, |bytes| {
                    file.read_exact_at(bytes, range.start)
                })?;
            }
        }
        Ok(())
    }

    fn header(&self) -> Vec<u8> {
        let name = self.backing.as_ref().map_or("", |backing| backing.name);
        let name_offset = if name.is_empty() {
            0
        } else {
            BACKING_NAME_OFFSET as u64
        };
        let mut header = [
            &b"QFI\xfb"[..],
            &3u32.to_be_bytes(),
            &name_offset.to_be_bytes(),
            &(name.len() as u32).to_be_bytes(),
            &CLUSTER_BYTES.ilog2().to_be_bytes(),
            &self.disk.size().to_be_bytes(),
            // There is no encryption.
            &[0; 4],
            &(self.disk.size().div_ceil(CLUSTER_BYTES * ENTRIES_PER_TABLE) as u32).to_be_bytes(),
            &CLUSTER_BYTES.to_be_bytes(),
            &((1 + self.l1) * CLUSTER_BYTES).to_be_bytes(),
            &(self.refcount_table as u32).to_be_bytes(),
            // There are no snapshots and no features.
            &[0; 36],
            // Refcounts have 2^4 bits.
            &4u32.to_be_bytes(),
            &HEADER_LENGTH.to_be_bytes(),
        ]
        .concat();
        if let Some(Backing { format, .. }) = &self.backing {
            header.extend(
                [BACKING_FORMAT_EXTENSION, format.len() as u32]
                    .map(u32::to_be_bytes)
                    .as_flattened(),
            );
            header.extend(format.as_bytes());
            header.resize(BACKING_NAME_OFFSET, 0);
            header.extend(name.as_bytes());
        }
        header
    }
}

/// Builds a table with each entry at its index. The indices must be in rising order.
fn table(entries: impl Iterator<Item = (u64, u64)>) -> Vec<u8> {
    let mut bytes = Vec::new();
    for (index, entry) in entries {
        bytes.resize(index as usize * 8, 0);
        bytes.extend(entry.to_be_bytes());
    }
    bytes
}

/// Writes `bytes`, padded with zeros to a length of `clusters`.
fn write_padded(out: &mut Stream, mut bytes: Vec<u8>, clusters: u64) -> Result<()> {
    bytes.resize((clusters * CLUSTER_BYTES) as usize, 0);
    out.put(&bytes)
}
