//! A disk as Google Compute Engine takes it: `disk.raw`, sparse, in a gzipped tar of the old GNU
//! format.

use std::io::Write;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result};
use nodebake_core::compress::{self, Codec};
use nodebake_core::sparse;
use tar::{EntryType, GnuExtSparseHeader, GnuSparseHeader, Header};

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
    // tar learns from this that the file ends in a hole.
    extents.push(disk.size()..disk.size());
    let stored: Vec<_> = extents
        .iter()
        .flat_map(|extent| extent.clone().step_by(PIECE))
        .collect();
    saver.expect((stored.len() * PIECE) as u64);
    saver.stream(path, |out| {
        let mut out = compress::Writer::new(Codec::Gzip, out)?;
        out.write_all(&headers(&extents, disk.size(), saver.time)?)?;
        for offset in stored {
            disk.read_at(&mut piece, offset)?;
            out.write_all(&piece)?;
            saver.advance(PIECE as u64)?;
        }
        out.write_all(&[0; 1024])?;
        Ok(out.finish().map(drop)?)
    })
}

fn headers(extents: &[Range<u64>], size: u64, time: u64) -> Result<Vec<u8>> {
    let mut header = Header::new_gnu();
    header.set_path("disk.raw")?;
    header.set_entry_type(EntryType::GNUSparse);
    header.set_mode(0o644);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(time);
    header.set_size(extents.iter().map(|extent| extent.end - extent.start).sum());
    let mut rest = extents.iter();
    // This returns whether more extents follow.
    let mut fill = |slots: &mut [GnuSparseHeader]| {
        for (slot, extent) in slots.iter_mut().zip(&mut rest) {
            slot.set_offset(extent.start);
            slot.set_length(extent.end - extent.start);
        }
        rest.len() > 0
    };
    let own = header
        .as_gnu_mut()
        .context("a GNU header is of another kind")?;
    let mut is_extended = fill(&mut own.sparse);
    own.set_real_size(size);
    own.set_is_extended(is_extended);
    header.set_cksum();
    let mut bytes = header.as_bytes().to_vec();
    while is_extended {
        let mut more = GnuExtSparseHeader::new();
        is_extended = fill(&mut more.sparse);
        more.set_is_extended(is_extended);
        bytes.extend(more.as_bytes());
    }
    Ok(bytes)
}
