//! A virtual drive whose content is one host file at a time, so that bulk data avoids the slow
//! serial channel.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Result, ensure};
use nodebake_core::plan::HostFile;

use crate::device::BlockDevice;

pub const LABEL: &str = "payload";
const SIZE: u64 = 1 << 40;

#[derive(Default)]
pub struct Payload {
    shown: Mutex<Option<Shown>>,
    served: AtomicU64,
}

struct Shown {
    file: File,
    path: PathBuf,
    size: u64,
}

impl Payload {
    /// Puts `file` at the start of the drive while `work` runs. The appliance must bypass its cache
    /// to read it.
    pub fn show<T>(&self, file: &HostFile, work: impl FnOnce() -> Result<T>) -> Result<T> {
        ensure!(
            file.size < SIZE,
            "{} is larger than the limit of 1 TiB",
            file.path.display()
        );
        *self.shown() = Some(Shown {
            file: file.open()?,
            path: file.path.clone(),
            size: file.size,
        });
        self.served.store(0, Ordering::Relaxed);
        let result = work();
        *self.shown() = None;
        result
    }

    /// How much of the file that is shown has been read.
    pub fn served(&self) -> u64 {
        self.served.load(Ordering::Relaxed)
    }

    fn shown(&self) -> MutexGuard<'_, Option<Shown>> {
        self.shown.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl BlockDevice for Payload {
    fn size(&self) -> u64 {
        SIZE
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let shown = self.shown();
        let left = shown
            .as_ref()
            .map_or(0, |shown| shown.size.saturating_sub(offset));
        let (data, beyond) = buffer.split_at_mut(left.min(buffer.len() as u64) as usize);
        beyond.fill(0);
        if let Some(Shown { file, path, .. }) = &*shown {
            file.read_exact_at(data, offset).map_err(|error| {
                io::Error::other(format!("reading {}: {error}", path.display()))
            })?;
        }
        self.served.fetch_add(data.len() as u64, Ordering::Relaxed);
        Ok(())
    }
}
