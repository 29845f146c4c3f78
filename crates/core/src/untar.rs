//! Limits the size of what the tar crate loads into memory: long names and extended headers.

use std::cell::Cell;
use std::io::{self, Read, Seek, SeekFrom};

const MAX_HEADERS_MIB: u64 = 1;

/// The position at which the current member ends. The reader and the archive's entries share it, so
/// that the reader can bound the headers that follow.
#[derive(Default)]
pub struct HeaderLimit {
    end: Cell<u64>,
}

pub struct Metered<'a, R> {
    inner: R,
    position: u64,
    meter: &'a HeaderLimit,
}

impl HeaderLimit {
    /// Wraps a reader, which must be at the start of the archive.
    pub fn on<R>(&self, inner: R) -> Metered<'_, R> {
        Metered {
            inner,
            position: 0,
            meter: self,
        }
    }

    pub fn entries<'a, R: Read>(
        &self,
        entries: tar::Entries<'a, R>,
    ) -> impl Iterator<Item = io::Result<tar::Entry<'a, R>>> {
        entries.inspect(|entry| {
            if let Ok(entry) = entry {
                // A sparse member is larger than what is stored of it.
                let stored = if entry.header().entry_type().is_gnu_sparse() {
                    entry.header().entry_size().unwrap_or(0)
                } else {
                    entry.size()
                };
                self.end
                    .set(entry.raw_file_position().saturating_add(stored));
            }
        })
    }
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.position.saturating_sub(self.meter.end.get()) > MAX_HEADERS_MIB << 20 {
            return Err(io::Error::other(format!(
                "a member's headers are larger than the limit of {MAX_HEADERS_MIB} MiB"
            )));
        }
        let count = self.inner.read(buffer)?;
        self.position += count as u64;
        Ok(count)
    }
}

impl<R: Seek> Seek for Metered<'_, R> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.position = self.inner.seek(to)?;
        Ok(self.position)
    }
}
