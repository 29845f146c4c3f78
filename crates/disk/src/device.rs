//! The interface through which every disk is read and written: a base, the layers over it, or a
//! drive of the appliance.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use nodebake_core::sparse;

/// A disk that is addressed in bytes. A read-only device needs just the first two methods.
pub trait BlockDevice: Send + Sync {
    fn size(&self) -> u64;

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;

    fn write_at(&self, _bytes: &[u8], _offset: u64) -> io::Result<()> {
        Err(io::Error::other("cannot write to a read-only disk"))
    }

    /// Makes a range read as zeros, and gives back its space.
    fn zero(&self, range: Range<u64>) -> io::Result<()> {
        self.write_at(&[], range.start)
    }

    /// The parts of `range` that may hold anything but zeros.
    fn data_ranges(&self, range: Range<u64>) -> io::Result<Vec<Range<u64>>> {
        Ok(vec![range])
    }

    /// Copies `file`, from offset `at`, into `range`. A device may put off the copy until the image
    /// is saved, so the file must not change.
    fn copy_deferred(&self, range: Range<u64>, file: &Arc<File>, at: u64) -> io::Result<()> {
        for (offset, length) in sparse::pieces(range.clone(), 1 << 20) {
            let mut bytes = vec![0; length];
            file.read_exact_at(&mut bytes, at + offset - range.start)?;
            self.write_at(&bytes, offset)?;
        }
        Ok(())
    }

    /// Returns the file and the byte range of the cluster at `offset`, if the cluster is stored as
    /// a deflate stream.
    fn compressed_cluster(&self, _offset: u64) -> Option<(&File, Range<u64>)> {
        None
    }

    /// qemu's name for the format of the device's file.
    fn format(&self) -> &'static str {
        "raw"
    }
}

/// A raw disk image. Bytes past the end of the file read as zeros.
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
