//! The disk that engines work on: a raw file, with copy-on-write layers over it.
//!
//! Engines see only bytes. Disk formats, the base itself, and what the nodes of a fleet share are
//! dealt with on this side, and so in the same way for every engine.

mod layer;
pub mod qcow2;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

pub use layer::{CLUSTER, Layer};

use crate::sparse;

pub struct Image {
    size: u64,
    /// Set once the file holds the base, to whether that worked.
    filled: OnceLock<bool>,
    stack: Mutex<Stack>,
}

struct Stack {
    below: View,
    /// Takes the writes. Without one, they go to the file.
    top: Option<Layer>,
}

/// The disk as it was at one time. It stays true as long as the file itself is not written.
#[derive(Clone)]
pub struct View {
    file: Arc<File>,
    /// Lowest first.
    layers: Vec<Arc<Layer>>,
}

impl Image {
    /// Reads and writes wait for [`Self::set_filled`], so an engine can start while the base is
    /// still being copied.
    pub fn new(file: File, size: u64) -> Self {
        let below = View {
            file: Arc::new(file),
            layers: Vec::new(),
        };
        Self {
            size,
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

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let stack = self.access(offset, buffer.len() as u64)?;
        stack.below.read_under(stack.top.as_ref(), buffer, offset)
    }

    pub fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let Stack { below, top } = &mut *self.access(offset, bytes.len() as u64)?;
        match top {
            Some(layer) => layer.write_at(bytes, offset, below),
            None => below.file.write_all_at(bytes, offset),
        }
    }

    /// Makes a range read as zeros, and gives back its space.
    pub fn zero(&self, range: Range<u64>) -> io::Result<()> {
        let length = range.end.saturating_sub(range.start);
        let Stack { below, top } = &mut *self.access(range.start, length)?;
        match top {
            Some(layer) => layer.zero(range, below),
            None => sparse::zero(&below.file, range),
        }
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

impl View {
    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn layers(&self) -> &[Arc<Layer>] {
        &self.layers
    }

    fn read_under(&self, top: Option<&Layer>, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        if top.is_none() && self.layers.is_empty() {
            return sparse::read_at(&self.file, buffer, offset);
        }
        let mut rest = buffer;
        for piece in layer::pieces(offset..offset + rest.len() as u64) {
            let (part, after) = rest.split_at_mut((piece.end - piece.start) as usize);
            let mut layers = top
                .into_iter()
                .chain(self.layers.iter().rev().map(Arc::as_ref));
            match layers.find(|layer| layer.holds(piece.start)) {
                Some(layer) => layer.read_at(part, piece.start)?,
                None => sparse::read_at(&self.file, part, piece.start)?,
            }
            rest = after;
        }
        Ok(())
    }
}
