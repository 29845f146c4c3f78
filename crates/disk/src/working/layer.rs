//! A copy-on-write layer above a disk, in qcow2 clusters of 64 KiB.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

/// The size of a cluster in bytes. It is qcow2's usual size, so that a layer can be saved as it is.
pub const CLUSTER_BYTES: u64 = 64 << 10;

pub struct Layer {
    /// The file that holds the written clusters.
    pub(super) data_file: Arc<File>,
    /// The offset in `data_file` for the next new cluster.
    pub(super) next_offset: u64,
    /// The host files from which clusters are read in place, without a copy.
    pub(super) host_files: Vec<Arc<File>>,
    /// Where each cluster is, by its offset on the disk.
    pub(super) clusters: BTreeMap<u64, ClusterSource>,
}

#[derive(Clone, Copy)]
pub(super) enum ClusterSource {
    Zeros,
    /// The cluster is at this offset in the data file.
    InDataFile(u64),
    /// The cluster is at `offset` in the host file with this `index`.
    InHostFile {
        index: u8,
        offset: u64,
    },
}

/// Splits a range at the cluster boundaries.
pub fn pieces(range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    let starts = (cluster_start(range.start)..range.end).step_by(CLUSTER_BYTES as usize);
    starts
        .map(move |start| start.max(range.start)..(start + CLUSTER_BYTES).min(range.end))
        .filter(|piece| !piece.is_empty())
}

/// Returns the start of the cluster that contains `offset`.
pub fn cluster_start(offset: u64) -> u64 {
    offset - offset % CLUSTER_BYTES
}

impl Layer {
    pub(super) fn new(dir: &Path) -> io::Result<Self> {
        Ok(Self::stored_in(tempfile::tempfile_in(dir)?, []))
    }

    /// Makes a layer from clusters that `data_file` already holds. Each item of `clusters` is a
    /// cluster's offset on the disk, and its offset in the file unless it is all zeros. The layer
    /// may be written to only if `clusters` is empty, because new clusters go to the start of the
    /// file.
    pub fn stored_in(
        data_file: impl Into<Arc<File>>,
        clusters: impl IntoIterator<Item = (u64, Option<u64>)>,
    ) -> Self {
        let placed = |(start, at): (u64, Option<u64>)| {
            (
                start,
                at.map_or(ClusterSource::Zeros, ClusterSource::InDataFile),
            )
        };
        Self {
            data_file: data_file.into(),
            next_offset: 0,
            host_files: Vec::new(),
            clusters: clusters.into_iter().map(placed).collect(),
        }
    }

    /// The offsets of the clusters that the layer holds, in order.
    pub fn offsets(&self) -> impl Iterator<Item = u64> {
        self.clusters.keys().copied()
    }

    pub fn holds(&self, offset: u64) -> bool {
        self.clusters.contains_key(&cluster_start(offset))
    }

    /// Reads within one cluster. The caller must first check that the layer [`holds`](Self::holds)
    /// the cluster, because any other cluster reads as zeros.
    pub fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        match self.clusters.get(&cluster_start(offset)) {
            Some(ClusterSource::InDataFile(at)) => self
                .data_file
                .read_exact_at(buffer, at + offset % CLUSTER_BYTES),
            Some(ClusterSource::InHostFile { index, offset: at }) => self.host_files
                [usize::from(*index)]
            .read_exact_at(buffer, at + offset % CLUSTER_BYTES),
            Some(ClusterSource::Zeros) | None => {
                buffer.fill(0);
                Ok(())
            }
        }
    }
}
