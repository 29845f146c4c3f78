//! What every disk is read and written through: a base, the layers over it, or a drive of the appliance.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use nodebake_core::sparse;

/// A read-only device needs just the first two methods.
pub trait BlockDevice: Send + Sync {
    fn size(&self) -> u64;

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;

    fn write_at(&self, _bytes: &[u8], _offset: u64) -> io::Result<()> {
        Err(io::Error::other("a disk that is only read was written to"))
    }

    /// Makes a range read as zeros, and gives back its space.
    fn zero(&self, range: Range<u64>) -> io::Result<()> {
        self.write_at(&[], range.start)
    }

    /// The parts of `range` that may hold anything but zeros.
    fn data_ranges(&self, range: Range<u64>) -> io::Result<Vec<Range<u64>>> {
        Ok(vec![range])
    }

    /// Gives a range the bytes of `file` from `at` on. They may be read only later, so the file must not change.
    fn lend(&self, range: Range<u64>, file: &Arc<File>, at: u64) -> io::Result<()> {
        for (offset, length) in sparse::pieces(range.clone(), 1 << 20) {
            let mut bytes = vec![0; length];
            file.read_exact_at(&mut bytes, at + offset - range.start)?;
            self.write_at(&bytes, offset)?;
        }
        Ok(())
    }

    /// The place of the cluster at `offset`, if the file holds it as a deflate stream.
    fn packed(&self, _offset: u64) -> Option<(&File, Range<u64>)> {
        None
    }

    /// qemu's name for the format of the device's file.
    fn format(&self) -> &'static str {
        "raw"
    }
}

/// What lies past the end of the file reads as zeros.
pub struct RawFile {
    pub file: File,
    pub size: u64,
}

impl BlockDevice for RawFile {
    fn size(&self) -> u64 {
        self.size
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        sparse::read_at(&self.file, buffer, offset)
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.file.write_all_at(bytes, offset)
    }

    fn zero(&self, range: Range<u64>) -> io::Result<()> {
        sparse::zero(&self.file, range)
    }

    fn data_ranges(&self, range: Range<u64>) -> io::Result<Vec<Range<u64>>> {
        sparse::data_ranges(&self.file, range)
    }
}
