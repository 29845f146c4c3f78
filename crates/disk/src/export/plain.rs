//! A disk with nothing around it: as a qcow2, or as its raw bytes, which may be compressed.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use nodebake_core::compress::{self, Codec};

use super::save::{Image, PIECE, Saved, Saver};
use crate::View;

pub fn qcow2(saver: &Saver, image: &Image, path: &Path) -> Saved {
    saver.whole_qcow2(&image.disk, &File::create(path)?, saver.stream_options)
}

pub fn raw(saver: &Saver, image: &Image, path: &Path) -> Saved {
    saver.raw(&image.disk, path)?;
    saver.read_back(path)
}

pub fn raw_gz(saver: &Saver, image: &Image, path: &Path) -> Saved {
    compressed_raw(saver, &image.disk, path, Codec::Gzip)
}

pub fn raw_xz(saver: &Saver, image: &Image, path: &Path) -> Saved {
    compressed_raw(saver, &image.disk, path, Codec::Xz)
}

pub fn raw_zst(saver: &Saver, image: &Image, path: &Path) -> Saved {
    compressed_raw(saver, &image.disk, path, Codec::Zstd)
}

fn compressed_raw(saver: &Saver, disk: &View, path: &Path, codec: Codec) -> Saved {
    let used = saver.used_pieces(disk)?;
    let mut piece = vec![0; PIECE];
    saver.add_to_total((used.len() * PIECE) as u64);
    saver.stream(path, |out| {
        let mut out = compress::Writer::new(codec, out)?;
        let mut done = 0;
        for &offset in used.range(..disk.size()) {
            out.write_zeros(offset - done)?;
            done = disk.size().min(offset + PIECE as u64);
            let piece = &mut piece[..(done - offset) as usize];
            disk.read_at(piece, offset)?;
            out.write_all(piece)?;
            saver.advance(PIECE as u64)?;
        }
        out.write_zeros(disk.size() - done)?;
        Ok(out.finish().map(drop)?)
    })
}
