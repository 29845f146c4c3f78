//! Writes to a layer, filling the rest of each cluster from what lies below.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use nodebake_core::sparse;

use super::View;
use super::layer::{CLUSTER, Layer, Place, pieces, start_of};

/// Each file that lends clusters stays open, so files beyond this limit are copied.
const MAX_LENDERS: usize = 128;

impl Layer {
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
