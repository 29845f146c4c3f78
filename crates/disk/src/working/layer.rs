//! What was written over a disk, cluster by cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use nodebake_core::sparse;

use super::View;

/// qcow2's usual cluster size, so that a layer can be saved as it is.
pub const CLUSTER: u64 = 64 << 10;
/// Each file that lends clusters stays open, so files beyond this limit are copied.
const MAX_LENDERS: usize = 128;

pub struct Layer {
    store: Arc<File>,
    stored: u64,
    lenders: Vec<Arc<File>>,
    /// Where each cluster is, by its offset on the disk.
    clusters: BTreeMap<u64, Place>,
}

#[derive(Clone, Copy)]
enum Place {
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

    pub(super) fn write_at(&mut self, bytes: &[u8], offset: u64, below: &View) -> io::Result<()> {
        let mut rest = bytes;
        for piece in pieces(offset..offset + bytes.len() as u64) {
            let (part, after) = rest.split_at((piece.end - piece.start) as usize);
            let start = start_of(piece.start);
            let at = match self.clusters.get(&start) {
                Some(Place::Own(at)) => *at,
                _ => {
                    let at = self.stored;
                    if (part.len() as u64) < CLUSTER {
                        let mut old = vec![0; CLUSTER as usize];
                        below.read_under(Some(self), &mut old, start)?;
                        self.store.write_all_at(&old, at)?;
                    }
                    self.stored += CLUSTER;
                    self.clusters.insert(start, Place::Own(at));
                    at
                }
            };
            self.store.write_all_at(part, at + piece.start - start)?;
            rest = after;
        }
        Ok(())
    }

    /// Whole clusters are only noted, so that a large file is read once, when the image is saved.
    pub(super) fn lend(
        &mut self,
        range: Range<u64>,
        file: &Arc<File>,
        from: u64,
        below: &View,
    ) -> io::Result<()> {
        let is_known = |lenders: &[Arc<File>]| {
            lenders
                .last()
                .is_some_and(|lender| Arc::ptr_eq(lender, file))
        };
        if !is_known(&self.lenders) && self.lenders.len() < MAX_LENDERS {
            self.lenders.push(Arc::clone(file));
        }
        for piece in pieces(range.clone()) {
            let at = from + piece.start - range.start;
            let length = piece.end - piece.start;
            if length == CLUSTER && is_known(&self.lenders) {
                self.clusters
                    .insert(piece.start, Place::Lent(self.lenders.len() as u8 - 1, at));
            } else {
                let mut bytes = vec![0; length as usize];
                file.read_exact_at(&mut bytes, at)?;
                self.write_at(&bytes, piece.start, below)?;
            }
        }
        Ok(())
    }

    /// Leaves alone what is zero already, so that trimming free space adds little to the layer.
    pub(super) fn zero(&mut self, range: Range<u64>, below: &View) -> io::Result<()> {
        let span = start_of(range.start)..range.end;
        let mut used = BTreeSet::new();
        for layer in below.layers.iter().map(AsRef::as_ref).chain([&*self]) {
            used.extend(layer.clusters.range(span.clone()).map(|(start, _)| *start));
        }
        for data in below.bottom.data_ranges(range.clone())? {
            used.extend(pieces(data).map(|piece| start_of(piece.start)));
        }
        for start in used {
            let piece = start.max(range.start)..(start + CLUSTER).min(range.end);
            let mut bytes = vec![0; (piece.end - piece.start) as usize];
            below.read_under(Some(self), &mut bytes, piece.start)?;
            if sparse::is_zero(&bytes) {
                continue;
            }
            if bytes.len() as u64 == CLUSTER {
                self.clusters.insert(start, Place::Zeros);
            } else {
                bytes.fill(0);
                self.write_at(&bytes, piece.start, below)?;
            }
        }
        Ok(())
    }
}
