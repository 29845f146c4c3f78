//! The disk that engines work on: a base, which is only read, with copy-on-write layers over it.
//!
//! Engines see only bytes. Disk formats, the base itself, and what the nodes of a fleet share are
//! dealt with on this side, and so in the same way for every engine.

mod layer;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use layer::start_of;
pub use layer::{CLUSTER, Layer, pieces};

use super::device::BlockDevice;
use super::window::Window;
use nodebake_core::sparse;
use std::os::unix::fs::FileExt;

pub struct WorkingDisk {
    size: u64,
    stack: Mutex<Stack>,
}

struct Stack {
    below: View,
    /// The layer that takes the writes.
    top: Option<Layer>,
}

/// The disk as it was at one time.
#[derive(Clone)]
pub struct View {
    bottom: Arc<dyn BlockDevice>,
    /// The layers, lowest first.
    layers: Vec<Arc<Layer>>,
}

/// How a cluster is best saved.
pub enum Held<'a> {
    Zeros,
    Plain,
    /// The cluster is saved as the deflate stream in this range of the file.
    Packed(&'a File, Range<u64>),
}

impl WorkingDisk {
    pub fn new(bottom: Arc<dyn BlockDevice>) -> Self {
        let below = View {
            bottom,
            layers: Vec::new(),
        };
        Self {
            size: below.size(),
            stack: Mutex::new(Stack { below, top: None }),
        }
    }

    pub fn window(self: &Arc<Self>) -> Window {
        Window::whole(self.clone())
    }

    /// Sends later writes to a new layer, kept in an unnamed file in `dir`.
    pub fn begin_layer(&self, dir: &Path) -> io::Result<()> {
        let layer = Layer::new(dir)?;
        self.view();
        self.lock().top = Some(layer);
        Ok(())
    }

    /// The disk as it is now. This ends the layer that is being written, if there is one.
    pub fn view(&self) -> View {
        let mut stack = self.lock();
        let top = stack
            .top
            .take()
            .filter(|layer| layer.offsets().next().is_some())
            .map(Arc::new);
        stack.below.layers.extend(top);
        stack.below.clone()
    }

    pub fn bottom(&self) -> View {
        self.lock().below.with_layers(0)
    }

    /// Forgets the layers that were begun after `view`.
    pub fn return_to(&self, view: &View) {
        *self.lock() = Stack {
            below: view.clone(),
            top: None,
        };
    }

    fn access(&self, offset: u64, length: u64) -> io::Result<MutexGuard<'_, Stack>> {
        if offset.checked_add(length).is_none_or(|end| end > self.size) {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(self.lock())
    }

    fn change(
        &self,
        range: &Range<u64>,
        work: impl FnOnce(&mut Layer, &View) -> io::Result<()>,
    ) -> io::Result<()> {
        let Stack { below, top } =
            &mut *self.access(range.start, range.end.saturating_sub(range.start))?;
        let top = top
            .as_mut()
            .ok_or_else(|| io::Error::other("a disk that is only read was written to"))?;
        work(top, below)
    }

    fn lock(&self) -> MutexGuard<'_, Stack> {
        self.stack.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl BlockDevice for WorkingDisk {
    fn size(&self) -> u64 {
        self.size
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let stack = self.access(offset, buffer.len() as u64)?;
        stack.below.read_under(stack.top.as_ref(), buffer, offset)
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let range = offset..offset.saturating_add(bytes.len() as u64);
        self.change(&range, |layer, below| layer.write_at(bytes, offset, below))
    }

    fn zero(&self, range: Range<u64>) -> io::Result<()> {
        self.change(&range, |layer, below| layer.zero(range.clone(), below))
    }

    fn lend(&self, range: Range<u64>, file: &Arc<File>, at: u64) -> io::Result<()> {
        self.change(&range, |layer, below| {
            layer.lend(range.clone(), file, at, below)
        })
    }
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
        let mut cluster = vec![0; CLUSTER as usize];
        let mut places = Vec::new();
        for start in self.written_after(layers) {
            self.read_at(&mut cluster, start)?;
            if sparse::is_zero(&cluster) {
                places.push((start, None));
            } else {
                spool.write_all_at(&cluster, end)?;
                places.push((start, Some(end)));
                end += CLUSTER;
            }
        }
        Ok(self
            .with_layers(layers)
            .under(Layer::stored_in(Arc::clone(spool), places)))
    }

    pub fn under(mut self, layer: Layer) -> Self {
        self.layers.push(layer.into());
        self
    }

    /// What qemu calls the format of the file under the layers.
    pub fn format(&self) -> &'static str {
        self.bottom.format()
    }

    /// The clusters that may hold anything but zeros.
    pub fn used(&self) -> io::Result<BTreeSet<u64>> {
        let mut used = self.written_after(0);
        let below = self
            .bottom
            .data_ranges(0..self.size())?
            .into_iter()
            .flat_map(pieces);
        used.extend(below.map(|piece| start_of(piece.start)));
        Ok(used)
    }

    /// The clusters of the layers above the lowest `layers`.
    pub fn written_after(&self, layers: usize) -> BTreeSet<u64> {
        self.layers
            .iter()
            .skip(layers)
            .flat_map(|layer| layer.offsets())
            .collect()
    }

    pub fn held(&self, start: u64) -> io::Result<Held<'_>> {
        let is_written = self.layers.iter().any(|layer| layer.holds(start));
        if let Some((file, range)) = self.bottom.packed(start).filter(|_| !is_written) {
            return Ok(Held::Packed(file, range));
        }
        // Most clusters show at once that they are not empty.
        for length in [256, CLUSTER as usize] {
            let mut bytes = vec![0; length];
            self.read_at(&mut bytes, start)?;
            if !sparse::is_zero(&bytes) {
                return Ok(Held::Plain);
            }
        }
        Ok(Held::Zeros)
    }

    pub fn layers(&self) -> &[Arc<Layer>] {
        &self.layers
    }

    pub fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.read_under(None, buffer, offset)
    }

    /// Returns a read-only window on the disk.
    pub(super) fn window(&self) -> Window {
        let disk = Arc::new(WorkingDisk::new(self.bottom.clone()));
        disk.return_to(self);
        disk.window()
    }

    fn read_under(&self, top: Option<&Layer>, buffer: &mut [u8], offset: u64) -> io::Result<()> {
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
