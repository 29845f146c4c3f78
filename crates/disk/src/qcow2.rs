//! Reads a plain qcow2 file in place.
//!
//! A copy that keeps clusters compressed must know where each one lies in the file, and qemu's
//! tools do not report that. Nor can those tools edit a copy in place: the compressed bytes of
//! removed files, such as a host key, would stay in the file. Unusual qcow2 files are still read
//! through qemu.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex, PoisonError};

use nodebake_core::sparse;

use super::device::BlockDevice;
use super::size::MAX_BYTES;
use super::working::{CLUSTER_BYTES, pieces};

pub const ENTRIES_PER_TABLE: u64 = CLUSTER_BYTES / 8;
pub const READS_AS_ZEROS: u64 = 1;
pub const COMPRESSED: u64 = 1 << 62;
/// In the L2 entry of a compressed cluster, the bits from here up count its additional sectors. The
/// lower bits are its offset in the file.
pub const SECTORS_SHIFT: u32 = 54;
/// The bits of an L1 or L2 entry that hold an offset in the file.
const OFFSET: u64 = 0x00ff_ffff_ffff_fe00;
/// The most clusters that are indexed. This allows 64 GiB of data, whose index takes 32 MiB.
const MAX_CLUSTERS: usize = 1 << 20;
/// How many decompressed clusters are cached. Filesystems read a block at a time, and each read
/// would otherwise decompress a whole cluster.
const CLUSTERS_KEPT: usize = 64;

#[derive(Clone)]
struct Stored {
    /// The cluster's offset on the disk.
    start: u64,
    /// The cluster's bytes in the file.
    range: Range<u64>,
    is_compressed: bool,
}

/// An open qcow2 file. Bytes past the end of the image read as zeros.
#[derive(Clone)]
pub struct Qcow2 {
    file: Arc<File>,
    pub size: u64,
    /// The clusters that hold data, in the disk's order.
    clusters: Arc<[Stored]>,
    unpacked: Arc<Mutex<HashMap<u64, Vec<u8>>>>,
}

impl Qcow2 {
    /// Returns `None` if the file has a backing file, an unusual cluster size, a feature flag, a
    /// disk that is larger than the limit, or any damage.
    pub fn open(file: File) -> Option<Self> {
        let header = Header::read_plain(&file)?;
        let length = file.metadata().ok().filter(Metadata::is_file)?.len();
        let mut clusters = stored_clusters(&file, length, &header)?;
        trim_compressed(&mut clusters, length);
        let image = Self {
            file: file.into(),
            size: header.disk_size,
            clusters: clusters.into(),
            unpacked: Arc::default(),
        };
        // Only decompressing the last cluster shows that the file is not truncated.
        let last = image
            .clusters
            .iter()
            .max_by_key(|stored| stored.range.start)
            .filter(|stored| stored.is_compressed);
        last.is_none_or(|stored| image.unpack(stored).is_ok())
            .then_some(image)
    }

    fn find(&self, offset: u64) -> Option<&Stored> {
        let index = self
            .clusters
            .binary_search_by_key(&(offset - offset % CLUSTER_BYTES), |stored| stored.start);
        self.clusters.get(index.ok()?)
    }

    fn unpack(&self, stored: &Stored) -> io::Result<Vec<u8>> {
        let mut packed = vec![0; (stored.range.end - stored.range.start) as usize];
        self.file.read_exact_at(&mut packed, stored.range.start)?;
        let mut cluster = vec![0; CLUSTER_BYTES as usize];
        let read = flate2::bufread::DeflateDecoder::new(&*packed).read_exact(&mut cluster);
        read.map(|()| cluster)
            .map_err(|_| io::Error::other("the disk image is truncated or damaged"))
    }
}

/// The fields of a qcow2 header that lead to its clusters.
struct Header {
    disk_size: u64,
    l1_offset: u64,
    l1_entries: u64,
}

impl Header {
    /// Returns `None` unless the header is that of a file that [`Qcow2`] can read.
    fn read_plain(file: &File) -> Option<Self> {
        let [
            version,
            backing,
            bits,
            disk_size,
            crypt_and_tables,
            l1_offset,
            _,
            _,
            _,
            features,
        ] = read_numbers(file, 0, 10)?.try_into().ok()?;
        let is_plain =
            backing == 0 && bits == u64::from(CLUSTER_BYTES.ilog2()) && crypt_and_tables >> 32 == 0;
        if !is_plain || (version as u32 > 2 && features != 0) || disk_size > MAX_BYTES {
            return None;
        }
        Some(Self {
            disk_size,
            l1_offset,
            l1_entries: crypt_and_tables,
        })
    }
}

/// Reads `count` big-endian numbers of 64 bits.
fn read_numbers(file: &File, offset: u64, count: u64) -> Option<Vec<u64>> {
    let mut bytes = vec![0; count as usize * 8];
    file.read_exact_at(&mut bytes, offset).ok()?;
    let (numbers, _) = bytes.as_chunks();
    Some(numbers.iter().copied().map(u64::from_be_bytes).collect())
}

/// Lists the clusters that hold data, in the disk's order. The file has `length` bytes.
fn stored_clusters(file: &File, length: u64, header: &Header) -> Option<Vec<Stored>> {
    let data = sparse::data_ranges(file, 0..length).ok()?;
    let is_hole = |range: &Range<u64>| {
        let next = data.get(data.partition_point(|extent| extent.end <= range.start));
        range.end <= length && next.is_none_or(|extent| extent.start >= range.end)
    };
    let table_count = header.disk_size.div_ceil(CLUSTER_BYTES * ENTRIES_PER_TABLE);
    let tables = read_numbers(file, header.l1_offset, table_count.min(header.l1_entries))?;
    let mut clusters = Vec::new();
    for (first, table) in (0..).step_by(ENTRIES_PER_TABLE as usize).zip(tables) {
        if table & OFFSET == 0 {
            continue;
        }
        let entries = read_numbers(file, table & OFFSET, ENTRIES_PER_TABLE)?;
        for (index, entry) in (first..header.disk_size.div_ceil(CLUSTER_BYTES)).zip(entries) {
            let start = index * CLUSTER_BYTES;
            let is_compressed = entry & COMPRESSED != 0;
            let range = if is_compressed {
                let at = entry & ((1 << SECTORS_SHIFT) - 1);
                at..((at / 512 + (entry >> SECTORS_SHIFT & 0xff) + 1) * 512).min(length)
            } else if entry & OFFSET == 0 || entry & READS_AS_ZEROS != 0 {
                continue;
            } else {
                entry & OFFSET..(entry & OFFSET) + CLUSTER_BYTES
            };
            if range.is_empty() || range.end > length || clusters.len() == MAX_CLUSTERS {
                return None;
            }
            clusters.extend((!is_hole(&range)).then_some(Stored {
                start,
                range,
                is_compressed,
            }));
        }
    }
    Some(clusters)
}

/// Ends each compressed cluster where the next one starts. Its last sector also holds the start of
/// the next stream, which must not be copied with it.
fn trim_compressed(clusters: &mut [Stored], file_length: u64) {
    let mut starts: Vec<_> = clusters.iter().map(|stored| stored.range.start).collect();
    starts.sort_unstable();
    for Stored { range, .. } in clusters.iter_mut().filter(|stored| stored.is_compressed) {
        let next = starts.get(starts.partition_point(|start| *start <= range.start));
        range.end = range.end.min(next.copied().unwrap_or(file_length));
    }
}

impl BlockDevice for Qcow2 {
    fn size(&self) -> u64 {
        self.size
    }

    fn read_at(&self, mut rest: &mut [u8], offset: u64) -> io::Result<()> {
        for piece in pieces(offset..offset + rest.len() as u64) {
            let (part, after) = rest.split_at_mut((piece.end - piece.start) as usize);
            let within = piece.start % CLUSTER_BYTES;
            match self.find(piece.start) {
                None => part.fill(0),
                Some(stored) if stored.is_compressed => {
                    let mut kept = self.unpacked.lock().unwrap_or_else(PoisonError::into_inner);
                    if kept.len() > CLUSTERS_KEPT {
                        kept.clear();
                    }
                    let cluster = match kept.entry(stored.start) {
                        Entry::Occupied(known) => known.into_mut(),
                        Entry::Vacant(slot) => slot.insert(self.unpack(stored)?),
                    };
                    cluster.split_at(within as usize).1.read_exact(part)?;
                }
                Some(stored) => self.file.read_exact_at(part, stored.range.start + within)?,
            }
            rest = after;
        }
        Ok(())
    }

    fn data_ranges(&self, range: Range<u64>) -> io::Result<Vec<Range<u64>>> {
        let first = self
            .clusters
            .partition_point(|stored| stored.start + CLUSTER_BYTES <= range.start);
        let within = self
            .clusters
            .split_at(first)
            .1
            .iter()
            .take_while(|stored| stored.start < range.end);
        Ok(within
            .map(|stored| {
                stored.start.max(range.start)..(stored.start + CLUSTER_BYTES).min(range.end)
            })
            .collect())
    }

    fn compressed_cluster(&self, offset: u64) -> Option<(&File, Range<u64>)> {
        let stored = self.find(offset).filter(|stored| {
            stored.is_compressed && stored.range.end - stored.range.start < CLUSTER_BYTES
        })?;
        Some((&self.file, stored.range.clone()))
    }

    fn format(&self) -> &'static str {
        "qcow2"
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;
    use std::process::Command;

    use super::{MAX_BYTES, Qcow2};

    #[test]
    fn a_header_cannot_claim_a_disk_over_the_limit() {
        const DISK_SIZE_AT: u64 = 24;
        const L1_ENTRIES_AT: u64 = 36;
        let image = tempfile::NamedTempFile::new().unwrap();
        let mut create = Command::new("qemu-img");
        create.args(["create", "-q", "-f", "qcow2"]);
        create.arg(image.path()).arg(MAX_BYTES.to_string());
        assert!(create.status().unwrap().success());
        let size = || Qcow2::open(image.reopen().unwrap()).map(|opened| opened.size);
        assert_eq!(size(), Some(MAX_BYTES));

        let change = |at, bytes: &[u8]| image.as_file().write_all_at(bytes, at).unwrap();
        change(DISK_SIZE_AT, &(MAX_BYTES + 512).to_be_bytes());
        assert_eq!(size(), None);

        // The table that this header describes would take 32 GiB.
        change(DISK_SIZE_AT, &u64::MAX.to_be_bytes());
        change(L1_ENTRIES_AT, &u32::MAX.to_be_bytes());
        assert_eq!(size(), None);
    }
}
