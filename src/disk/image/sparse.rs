//! Files with holes.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use anyhow::Result;
use rustix::fs::{FallocateFlags, SeekFrom, fallocate, ioctl_ficlone, seek};
use rustix::io::Errno;

use super::CLUSTER;
use crate::report::Cancellation;

static ZEROS: [u8; CLUSTER as usize] = [0; CLUSTER as usize];

/// How much is read at once when copying.
const PIECE: usize = 1 << 20;

pub fn is_zero(bytes: &[u8]) -> bool {
    bytes.chunks(ZEROS.len()).all(|it| ZEROS.starts_with(it))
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
    for piece in data_ranges(file, range)?
        .into_iter()
        .flat_map(super::layer::pieces)
    {
        let zeros = ZEROS.split_at((piece.end - piece.start) as usize).0;
        file.write_all_at(zeros, piece.start)?;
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
        for offset in data.clone().step_by(PIECE) {
            cancellation.check()?;
            let length = (data.end - offset).min(PIECE as u64) as usize;
            let piece = buffer.split_at_mut(length).0;
            read_at(from, piece, offset)?;
            if !is_zero(piece) {
                to.write_all_at(piece, offset)?;
            }
        }
    }
    Ok(())
}
