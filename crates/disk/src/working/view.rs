//! Reads a disk as it was at one time, through its layers.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use nodebake_core::sparse;

use super::layer::{CLUSTER_BYTES, Layer, cluster_start, pieces};
use crate::device::BlockDevice;

/// An immutable snapshot of a disk: the base, and the layers that were written over it.
#[derive(Clone)]
pub struct View {
    pub(super) bottom: Arc<dyn BlockDevice>,
    /// The layers, lowest first.
    pub(super) layers: Vec<Arc<Layer>>,
}

/// How a cluster is best saved.
pub enum ClusterEncoding<'a> {
    Zeros,
    Plain,
    /// The cluster is saved as the deflate stream in this range of the file.
    Packed(&'a File, Range<u64>),
}

impl View {
    pub fn size(&self) -> u64 {
        self.bottom.size()
    }

    /// Returns the disk as it was when it had only `count` layers.
    pub fn with_layers(&self, count: usize) -> Self {
        let mut earlier = self.clone();
        earlier.layers.truncate(count);
        earlier
    }

    /// Returns the same disk, with the layers above the lowest `layers` copied to the end of
    /// `spool`. Any number of disks can be kept in this way with one open file.
    pub fn spooled(&self, layers: usize, spool: &Arc<File>) -> io::Result<Self> {
        let mut end = spool.metadata()?.len();
        let mut cluster = vec![0; CLUSTER_BYTES as usize];
        let mut places = Vec::new();
        for start in self.written_after(layers) {
            self.read_at(&mut cluster, start)?;
            if sparse::is_zero(&cluster) {
                places.push((start, None));
            } else {
                spool.write_all_at(&cluster, end)?;
                places.push((start, Some(end)));
                end += CLUSTER_BYTES;
            }
        }
        Ok(self
            .with_layers(layers)
            .with_top_layer(Layer::stored_in(Arc::clone(spool), places)))
    }

    /// Returns the disk with `layer` added on top.
    pub fn with_top_layer(mut self, layer: Layer) -> Self {
        self.layers.push(layer.into());
        self
    }

    /// What qemu calls the format of the file under the layers.
    pub fn format(&self) -> &'static str {
        self.bottom.format()
    }

    /// Returns the offsets of the clusters that may hold anything but zeros.
    pub fn used(&self) -> io::Result<BTreeSet<u64>> {
        let mut used = self.written_after(0);
        let below = self
            .bottom
            .data_ranges(0..self.size())?
            .into_iter()
            .flat_map(pieces);
        used.extend(below.map(|piece| cluster_start(piece.start)));
        Ok(used)
    }

    /// Returns the offsets of the clusters in all layers except the lowest `layers`.
    pub fn written_after(&self, layers: usize) -> BTreeSet<u64> {
        self.layers
            .iter()
            .skip(layers)
            .flat_map(|layer| layer.offsets())
            .collect()
    }

    /// Returns how to save the cluster at `start`.
    pub fn held(&self, start: u64) -> io::Result<ClusterEncoding<'_>> {
        let is_written = self.layers.iter().any(|layer| layer.holds(start));
        if !is_written && let Some((file, range)) = self.bottom.compressed_cluster(start) {
            return Ok(ClusterEncoding::Packed(file, range));
        }
        // The first few bytes of most clusters show that they are not all zeros.
        for length in [256, CLUSTER_BYTES as usize] {
            let mut bytes = vec![0; length];
            self.read_at(&mut bytes, start)?;
            if !sparse::is_zero(&bytes) {
                return Ok(ClusterEncoding::Plain);
            }
        }
        Ok(ClusterEncoding::Zeros)
    }

    pub fn layers(&self) -> &[Arc<Layer>] {
        &self.layers
    }

    pub fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.read_under(None, buffer, offset)
    }

    /// Reads the disk as if `top` were one more layer on it.
    pub(super) fn read_under(
        &self,
        top: Option<&Layer>,
        buffer: &mut [u8],
        offset: u64,
    ) -> io::Result<()> {
        if top.is_none() && self.layers.is_empty() {
            return self.bottom.read_at(buffer, offset);
        }
        let mut rest = buffer;
        for piece in pieces(offset..offset + rest.len() as u64) {
            let (part, after) = rest.split_at_mut((piece.end - piece.start) as usize);
            let mut layers = top
                .into_iter()
                .chain(self.layers.iter().rev().map(Arc::as_ref));
            match layers.find(|layer| layer.holds(piece.start)) {
                Some(layer) => layer.read_at(part, piece.start)?,
                None => self.bottom.read_at(part, piece.start)?,
            }
            rest = after;
        }
        Ok(())
    }
}
