//! Writes to a layer, filling the rest of each cluster from what lies below.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use nodebake_core::sparse;

use super::View;
use super::layer::{CLUSTER_BYTES, ClusterSource, Layer, cluster_start, pieces};

/// The most host files that a layer reads in place. Each one stays open, so further files are
/// copied.
const MAX_HOST_FILES: usize = 128;

impl Layer {
    pub(super) fn write_at(&mut self, bytes: &[u8], offset: u64, below: &View) -> io::Result<()> {
        let mut rest = bytes;
        for piece in pieces(offset..offset + bytes.len() as u64) {
            let (part, after) = rest.split_at((piece.end - piece.start) as usize);
            let start = cluster_start(piece.start);
            let at = match self.clusters.get(&start) {
                Some(ClusterSource::InDataFile(at)) => *at,
                _ => {
                    let at = self.next_offset;
                    if (part.len() as u64) < CLUSTER_BYTES {
                        let mut old = vec![0; CLUSTER_BYTES as usize];
                        below.read_under(Some(self), &mut old, start)?;
                        self.data_file.write_all_at(&old, at)?;
                    }
                    self.next_offset += CLUSTER_BYTES;
                    self.clusters.insert(start, ClusterSource::InDataFile(at));
                    at
                }
            };
            self.data_file
                .write_all_at(part, at + piece.start - start)?;
            rest = after;
        }
        Ok(())
    }

    /// Copies `file`, from offset `from`, into `range`. Whole clusters are only recorded as
    /// references to the file, so that a large file is read just once, when the image is saved.
    pub(super) fn copy_deferred(
        &mut self,
        range: Range<u64>,
        file: &Arc<File>,
        from: u64,
        below: &View,
    ) -> io::Result<()> {
        let is_registered = |host_files: &[Arc<File>]| {
            host_files
                .last()
                .is_some_and(|last| Arc::ptr_eq(last, file))
        };
        if !is_registered(&self.host_files) && self.host_files.len() < MAX_HOST_FILES {
            self.host_files.push(Arc::clone(file));
        }
        for piece in pieces(range.clone()) {
            let at = from + piece.start - range.start;
            let length = piece.end - piece.start;
            if length == CLUSTER_BYTES && is_registered(&self.host_files) {
                self.clusters.insert(
                    piece.start,
                    ClusterSource::InHostFile {
                        index: self.host_files.len() as u8 - 1,
                        offset: at,
                    },
                );
            } else {
                let mut bytes = vec![0; length as usize];
                file.read_exact_at(&mut bytes, at)?;
                self.write_at(&bytes, piece.start, below)?;
            }
        }
        Ok(())
    }

    /// Zeroes a range. Clusters that are already zero are skipped, so that trimming free space adds
    /// little to the layer.
    pub(super) fn zero(&mut self, range: Range<u64>, below: &View) -> io::Result<()> {
        let span = cluster_start(range.start)..range.end;
        let mut used = BTreeSet::new();
        for layer in below.layers.iter().map(AsRef::as_ref).chain([&*self]) {
            used.extend(layer.clusters.range(span.clone()).map(|(start, _)| *start));
        }
        for data in below.bottom.data_ranges(range.clone())? {
            used.extend(pieces(data).map(|piece| cluster_start(piece.start)));
        }
        for start in used {
            let piece = start.max(range.start)..(start + CLUSTER_BYTES).min(range.end);
            let mut bytes = vec![0; (piece.end - piece.start) as usize];
            below.read_under(Some(self), &mut bytes, piece.start)?;
            if sparse::is_zero(&bytes) {
                continue;
            }
            if bytes.len() as u64 == CLUSTER_BYTES {
                self.clusters.insert(start, ClusterSource::Zeros);
            } else {
                bytes.fill(0);
                self.write_at(&bytes, piece.start, below)?;
            }
        }
        Ok(())
    }
}
