//! What was written over a disk, cluster by cluster.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

/// qcow2's usual cluster size, so that a layer can be saved as it is.
pub const CLUSTER: u64 = 64 << 10;

pub struct Layer {
    pub(super) store: Arc<File>,
    pub(super) stored: u64,
    pub(super) lenders: Vec<Arc<File>>,
    /// Where each cluster is, by its offset on the disk.
    pub(super) clusters: BTreeMap<u64, Place>,
}

#[derive(Clone, Copy)]
pub(super) enum Place {
    Zeros,
    /// The cluster's offset in the store.
    Own(u64),
    /// The index of a lender, and the cluster's offset in that file.
    Lent(u8, u64),
}

/// Cuts a range at the clusters' borders.
pub fn pieces(range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    let starts = (start_of(range.start)..range.end).step_by(CLUSTER as usize);
    starts
        .map(move |start| start.max(range.start)..(start + CLUSTER).min(range.end))
        .filter(|piece| !piece.is_empty())
}

pub fn start_of(offset: u64) -> u64 {
    offset - offset % CLUSTER
}

impl Layer {
    pub(super) fn new(dir: &Path) -> io::Result<Self> {
        Ok(Self::stored_in(tempfile::tempfile_in(dir)?, []))
    }

    /// `clusters` has each one's offset on the disk, and its offset in the store unless it is all zeros.
    pub fn stored_in(
        store: impl Into<Arc<File>>,
        clusters: impl IntoIterator<Item = (u64, Option<u64>)>,
    ) -> Self {
        let placed = |(start, at): (u64, Option<u64>)| (start, at.map_or(Place::Zeros, Place::Own));
        Self {
            store: store.into(),
            stored: 0,
            lenders: Vec::new(),
            clusters: clusters.into_iter().map(placed).collect(),
        }
    }

    /// The offsets of the clusters that the layer holds, in order.
    pub fn offsets(&self) -> impl Iterator<Item = u64> {
        self.clusters.keys().copied()
    }

    pub fn holds(&self, offset: u64) -> bool {
        self.clusters.contains_key(&start_of(offset))
    }

    /// Reads within one cluster that the layer holds.
    pub fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        match self.clusters.get(&start_of(offset)) {
            Some(Place::Own(at)) => self.store.read_exact_at(buffer, at + offset % CLUSTER),
            Some(Place::Lent(lender, at)) => {
                self.lenders[usize::from(*lender)].read_exact_at(buffer, at + offset % CLUSTER)
            }
            _ => {
                buffer.fill(0);
                Ok(())
            }
        }
    }
}
