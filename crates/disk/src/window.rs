//! Bounds-checked access to a disk or a partition, because offsets that are read from a disk cannot
//! be trusted.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::sync::Arc;

use super::device::BlockDevice;

/// A byte range of a disk, such as a partition. Offsets count from the start of the range, and
/// access outside the range is an error.
#[derive(Clone)]
pub struct Window {
    device: Arc<dyn BlockDevice>,
    pub range: Range<u64>,
}

impl Window {
    pub fn whole(device: Arc<dyn BlockDevice>) -> Self {
        let range = 0..device.size();
        Self { device, range }
    }

    /// Returns a window on another range of the same disk, clipped to the disk's size.
    pub fn moved_to(&self, range: Range<u64>) -> Self {
        let device = Arc::clone(&self.device);
        let size = self.device.size();
        let range = range.start.min(size)..range.end.min(size);
        Self { device, range }
    }

    pub fn size(&self) -> u64 {
        self.range.end.saturating_sub(self.range.start)
    }

    pub fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let at = self.locate(offset, buffer.len() as u64)?;
        self.device.read_at(buffer, at)
    }

    /// Reads `length` bytes. What lies past the end reads as zeros.
    pub fn fields(&self, offset: u64, length: u64) -> io::Result<Fields> {
        let mut bytes = vec![0; length.min(self.size().saturating_sub(offset)) as usize];
        self.read_at(&mut bytes, offset.min(self.size()))?;
        bytes.resize(length as usize, 0);
        Ok(Fields(bytes))
    }

    pub fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let at = self.locate(offset, bytes.len() as u64)?;
        self.device.write_at(bytes, at)
    }

    /// Writes unless the bytes are there already.
    pub fn update(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let mut old = vec![0; bytes.len()];
        self.read_at(&mut old, offset)?;
        if old == bytes {
            return Ok(());
        }
        self.write_at(bytes, offset)
    }

    pub fn zero(&self, range: Range<u64>) -> io::Result<()> {
        let length = range.end.saturating_sub(range.start);
        let at = self.locate(range.start, length)?;
        self.device.zero(at..at + length)
    }

    pub fn copy_deferred(&self, range: Range<u64>, file: &Arc<File>, from: u64) -> io::Result<()> {
        let length = range.end.saturating_sub(range.start);
        let at = self.locate(range.start, length)?;
        self.device.copy_deferred(at..at + length, file, from)
    }

    /// Checks the bounds of an access, and returns its offset on the whole disk.
    fn locate(&self, offset: u64, length: u64) -> io::Result<u64> {
        match offset.checked_add(length) {
            Some(end) if end <= self.size() => Ok(self.range.start + offset),
            _ => Err(io::Error::other(
                "an offset in the image points past the end of its partition",
            )),
        }
    }
}

/// A position in a [`Window`], for code that needs `Read`, `Write` or `Seek`.
pub struct Cursor<'a> {
    window: &'a Window,
    position: u64,
}

impl<'a> Cursor<'a> {
    pub fn new(window: &'a Window, position: u64) -> Self {
        Self { window, position }
    }
}

impl Read for Cursor<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.window.read_at(buffer, self.position)?;
        self.position += buffer.len() as u64;
        Ok(buffer.len())
    }
}

impl Write for Cursor<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.window.write_at(bytes, self.position)?;
        self.position += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Seek for Cursor<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.position = match to {
            SeekFrom::Start(offset) => offset,
            SeekFrom::Current(step) => self.position.saturating_add_signed(step),
            SeekFrom::End(step) => self.window.size().saturating_add_signed(step),
        };
        Ok(self.position)
    }
}

/// Bytes of a disk, to be read as little-endian fields. A field outside the bytes reads as empty,
/// or as zero.
pub struct Fields(pub Vec<u8>);

impl Fields {
    pub fn bytes(&self, at: usize, length: usize) -> &[u8] {
        self.0.get(at..at + length).unwrap_or_default()
    }

    pub fn has(&self, at: usize, magic: &[u8]) -> bool {
        self.bytes(at, magic.len()) == magic
    }

    pub fn number(&self, at: usize, length: usize) -> u64 {
        let bytes = self.bytes(at, length).iter().rev();
        bytes.fold(0, |number, byte| number << 8 | u64::from(*byte))
    }
}
