//! The disk that engines work on: a base or its raw copy, with copy-on-write layers over it.
//!
//! Engines see only bytes. Disk formats, the base itself, and what the nodes of a fleet share are
//! dealt with on this side, and so in the same way for every engine.

mod layer;
#[cfg(test)]
mod tests;

use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

pub use layer::{CLUSTER, Layer, pieces};

use super::device::BlockDevice;
use super::window::Window;

pub struct WorkingDisk {
    size: u64,
    /// Set once the bottom holds the base, to whether that worked.
    filled: OnceLock<bool>,
    stack: Mutex<Stack>,
}

struct Stack {
    below: View,
    /// Takes the writes. Without one, they go to the bottom.
    top: Option<Layer>,
}

/// The disk as it was at one time. It stays true as long as the bottom is not written.
#[derive(Clone)]
pub struct View {
    bottom: Arc<dyn BlockDevice>,
    /// Lowest first.
    layers: Vec<Arc<Layer>>,
}

impl WorkingDisk {
    pub fn new(bottom: Arc<dyn BlockDevice>) -> Self {
        let disk = Self::being_filled(bottom);
        disk.set_filled(true);
        disk
    }

    /// Reads and writes wait for [`Self::set_filled`], so an engine can start while the base is
    /// still being copied.
    pub fn being_filled(bottom: Arc<dyn BlockDevice>) -> Self {
        let below = View {
            bottom,
            layers: Vec::new(),
        };
        Self {
            size: below.size(),
            filled: OnceLock::new(),
            stack: Mutex::new(Stack { below, top: None }),
        }
    }

    pub fn set_filled(&self, worked: bool) {
        let _ = self.filled.set(worked);
    }

    /// Whether the base could not be copied. This does not wait.
    pub fn has_failed(&self) -> bool {
        self.filled.get() == Some(&false)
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
        let top = stack.top.take().map(Arc::new);
        stack.below.layers.extend(top);
        stack.below.clone()
    }

    /// Forgets the layers that were begun after `view`.
    pub fn return_to(&self, view: &View) {
        *self.lock() = Stack {
            below: view.clone(),
            top: None,
        };
    }

    fn access(&self, offset: u64, length: u64) -> io::Result<MutexGuard<'_, Stack>> {
        if !self.filled.wait() {
            return Err(io::Error::other("the base could not be read"));
        }
        if offset.checked_add(length).is_none_or(|end| end > self.size) {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(self.lock())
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
        let Stack { below, top } = &mut *self.access(offset, bytes.len() as u64)?;
        match top {
            Some(layer) => layer.write_at(bytes, offset, below),
            None => below.bottom.write_at(bytes, offset),
        }
    }

    fn zero(&self, range: Range<u64>) -> io::Result<()> {
        let length = range.end.saturating_sub(range.start);
        let Stack { below, top } = &mut *self.access(range.start, length)?;
        match top {
            Some(layer) => layer.zero(range, below),
            None => below.bottom.zero(range),
        }
    }
}

impl View {
    pub fn size(&self) -> u64 {
        self.bottom.size()
    }

    /// The disk as it was when it had only so many layers.
    pub fn with_layers(&self, count: usize) -> Self {
        let mut earlier = self.clone();
        earlier.layers.truncate(count);
        earlier
    }

    pub fn layers(&self) -> &[Arc<Layer>] {
        &self.layers
    }

    pub fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.read_under(None, buffer, offset)
    }

    /// To be read only.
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
