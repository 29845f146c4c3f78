//! A disk as Google Compute Engine takes it: `disk.raw`, sparse, in a gzipped tar of the old GNU
//! format.

use std::io::Write;
use std::ops::Range;
use std::path::Path;

use nodebake_core::compress::{self, Codec};
use nodebake_core::sparse;
use nodebake_core::tar_writer::{Dialect, Member, MemberKind, TarWriter};

use super::save::{Image, PIECE, Saved, Saver};

pub fn save(saver: &Saver, Image { disk, .. }: &Image, path: &Path) -> Saved {
    // Holes are found by reading for zeros, as the holes of a file depend on its filesystem.
    let mut piece = vec![0; PIECE];
    let mut extents = Vec::<Range<u64>>::new();
    for offset in saver.used_pieces(disk)? {
        saver.report.cancellation().check()?;
        disk.read_at(&mut piece, offset)?;
        match extents.last_mut() {
            _ if sparse::is_zero(&piece) => {}
            Some(last) if last.end == offset => last.end += PIECE as u64,
            _ => extents.push(offset..offset + PIECE as u64),
        }
    }
    // An empty extent at the end tells tar that the file ends in a hole.
    extents.push(disk.size()..disk.size());
    let stored: Vec<_> = extents
        .iter()
        .flat_map(|extent| extent.clone().step_by(PIECE))
        .collect();
    saver.add_to_total((stored.len() * PIECE) as u64);
    let kind = MemberKind::SparseFile {
        size: disk.size(),
        extents: &extents,
    };
    saver.stream(path, |out| {
        let gzip = compress::Writer::new(Codec::Gzip, out)?;
        let mut tar = TarWriter::new(gzip, Dialect::Gnu, saver.time);
        tar.add_with(&Member::new("disk.raw", kind), |out| {
            for offset in stored {
                disk.read_at(&mut piece, offset)?;
                out.write_all(&piece)?;
                saver.advance(PIECE as u64)?;
            }
            Ok(())
        })?;
        let gzip = tar.finish()?;
        Ok(gzip.finish().map(drop)?)
    })
}
