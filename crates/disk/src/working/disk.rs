//! The disk that takes writes, and can return to an earlier view.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::{Layer, View};
use crate::device::BlockDevice;
use crate::window::Window;

pub struct WorkingDisk {
    size: u64,
    stack: Mutex<Stack>,
}

struct Stack {
    below: View,
    /// The layer that takes the writes.
    top: Option<Layer>,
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
        // Taking a view finishes the current layer.
        self.view();
        self.lock().top = Some(layer);
        Ok(())
    }

    /// Finishes the layer that is being written, if there is one, and returns a snapshot of the
    /// disk.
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

    /// Returns the disk without any layers.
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

    /// Checks that a range lies within the disk, and locks the layers.
    fn lock_range(&self, offset: u64, length: u64) -> io::Result<MutexGuard<'_, Stack>> {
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
            &mut *self.lock_range(range.start, range.end.saturating_sub(range.start))?;
        let top = top
            .as_mut()
            .ok_or_else(|| io::Error::other("cannot write to a read-only disk"))?;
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
        let stack = self.lock_range(offset, buffer.len() as u64)?;
        stack.below.read_under(stack.top.as_ref(), buffer, offset)
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let range = offset..offset.saturating_add(bytes.len() as u64);
        self.change(&range, |layer, below| layer.write_at(bytes, offset, below))
    }

    fn zero(&self, range: Range<u64>) -> io::Result<()> {
        self.change(&range, |layer, below| layer.zero(range.clone(), below))
    }

    fn copy_deferred(&self, range: Range<u64>, file: &Arc<File>, at: u64) -> io::Result<()> {
        self.change(&range, |layer, below| {
            layer.copy_deferred(range.clone(), file, at, below)
        })
    }
}

impl View {
    /// Returns a read-only window on the disk.
    pub(crate) fn window(&self) -> Window {
        let disk = Arc::new(WorkingDisk::new(self.bottom.clone()));
        disk.return_to(self);
        disk.window()
    }
}
