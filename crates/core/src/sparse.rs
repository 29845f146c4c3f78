//! Files with holes.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use anyhow::Result;
use rustix::fs::{FallocateFlags, SeekFrom, fallocate, ioctl_ficlone, seek};
use rustix::io::Errno;

use crate::report::Cancellation;

pub static ZEROS: [u8; 64 << 10] = [0; 64 << 10];

/// How much is read at once when copying.
const PIECE: usize = 1 << 20;

/// Splits a range into offsets and lengths. Each piece has `most` bytes, except perhaps the last.
pub fn pieces(range: Range<u64>, most: usize) -> impl Iterator<Item = (u64, usize)> {
    let offsets = range.clone().step_by(most);
    offsets.map(move |offset| (offset, (range.end - offset).min(most as u64) as usize))
}

pub fn is_zero(bytes: &[u8]) -> bool {
    bytes
        .chunks(ZEROS.len())
        .all(|chunk| ZEROS.starts_with(chunk))
}

/// Fills `buffer`, with zeros where it reaches past the end of the file.
pub fn read_at(file: &File, mut buffer: &mut [u8], mut offset: u64) -> io::Result<()> {
    while !buffer.is_empty() {
        match file.read_at(buffer, offset) {
            Ok(0) => break,
            Ok(read) => {
                buffer = buffer.split_at_mut(read).1;
                offset += read as u64;
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    buffer.fill(0);
    Ok(())
}

/// The parts of `range` that are not holes.
pub fn data_ranges(file: &File, range: Range<u64>) -> io::Result<Vec<Range<u64>>> {
    let mut ranges = Vec::new();
    let mut offset = range.start;
    while offset < range.end {
        let start = match seek(file, SeekFrom::Data(offset)) {
            Ok(start) if start < range.end => start,
            Ok(_) | Err(Errno::NXIO) => break,
            Err(Errno::INVAL) => {
                ranges.push(offset..range.end);
                break;
            }
            Err(error) => return Err(error.into()),
        };
        offset = seek(file, SeekFrom::Hole(start))?.clamp(start + 1, range.end);
        ranges.push(start..offset);
    }
    Ok(ranges)
}

pub fn zero(file: &File, range: Range<u64>) -> io::Result<()> {
    let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
    if range.is_empty() || fallocate(file, punch, range.start, range.end - range.start).is_ok() {
        return Ok(());
    }
    for data in data_ranges(file, range)? {
        for (offset, length) in pieces(data, ZEROS.len()) {
            file.write_all_at(ZEROS.split_at(length).0, offset)?;
        }
    }
    Ok(())
}

/// Copies `from` into the empty file `to`: by reflink if the host can, and else without its zeros.
pub fn copy(from: &File, to: &File, cancellation: &Cancellation) -> Result<()> {
    if ioctl_ficlone(to, from).is_ok() {
        return Ok(());
    }
    let size = seek(from, SeekFrom::End(0))?;
    to.set_len(size)?;
    let mut buffer = vec![0; PIECE];
    for data in data_ranges(from, 0..size)? {
        for (offset, length) in pieces(data, PIECE) {
            cancellation.check()?;
            let piece = buffer.split_at_mut(length).0;
            read_at(from, piece, offset)?;
            if !is_zero(piece) {
                to.write_all_at(piece, offset)?;
            }
        }
    }
    Ok(())
}

/// Hands all of a file to `take`, in order, and returns its size. Holes are not read, as the kernel
/// would fill its cache with their zeros.
pub fn stream(file: &File, mut take: impl FnMut(&[u8]) -> Result<()>) -> Result<u64> {
    let size = seek(file, SeekFrom::End(0))?;
    let mut buffer = vec![0; size.min(PIECE as u64) as usize];
    let mut done = 0;
    let end = std::iter::once(size..size);
    for data in data_ranges(file, 0..size)?.into_iter().chain(end) {
        for (_, length) in pieces(done..data.start, ZEROS.len()) {
            take(ZEROS.split_at(length).0)?;
        }
        done = data.end;
        for (offset, length) in pieces(data, PIECE) {
            let piece = buffer.split_at_mut(length).0;
            file.read_exact_at(piece, offset)?;
            take(piece)?;
        }
    }
    Ok(size)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_streams_whole_wherever_its_holes_are() {
        const SIZE: usize = 3 * PIECE + 5;
        for written in [&[][..], &[0], &[PIECE + 1], &[7, SIZE - 4]] {
            let file = tempfile::tempfile().unwrap();
            let mut expected = vec![0; SIZE];
            file.set_len(SIZE as u64).unwrap();
            for &offset in written {
                file.write_all_at(b"data", offset as u64).unwrap();
                expected[offset..][..4].copy_from_slice(b"data");
            }
            let mut streamed = Vec::<u8>::new();
            let size = stream(&file, |piece| {
                streamed.extend(piece);
                Ok(())
            });
            assert_eq!(size.unwrap(), SIZE as u64);
            assert!(streamed == expected, "{written:?}");
        }
    }
}
