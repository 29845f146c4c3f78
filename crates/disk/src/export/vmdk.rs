//! A stream-optimized VMDK, compressed on every processor, where qemu-img would use one.
//!
//! The layout is that of VMware's "Virtual Disk Format 5.0": header, descriptor, each table after its
//! grains, the directory of the tables, and the header again, which then says where the directory is.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use flate2::Compression;
use flate2::write::ZlibEncoder;
use nodebake_core::compress;
use nodebake_core::sparse;
use rayon::prelude::*;

use super::save::{Image, Saved, Saver};
use super::stream::{Stream, StreamOptions};
use crate::{CLUSTER_BYTES, View};

const SECTOR: usize = 512;
const GRAIN_SECTORS: u64 = CLUSTER_BYTES / SECTOR as u64;
const GRAINS_PER_TABLE: u64 = 512;
const DESCRIPTOR_SECTORS: u64 = 20;
/// These flags say that the header's line ends are a check, that grains are compressed, and that
/// there are markers.
const FLAGS: u32 = 1 | 1 << 16 | 1 << 17;
const DIRECTORY_AT_END: u64 = u64::MAX;

/// What follows a marker that is not a grain's.
#[derive(Clone, Copy)]
enum Marker {
    End,
    Table,
    Directory,
    Footer,
}

struct Sectors<'a, 'b> {
    out: &'a mut Stream<'b>,
    written: usize,
}

pub fn save(saver: &Saver, image: &Image, path: &Path) -> Saved {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    write(
        saver,
        &image.disk,
        &name,
        &File::create(path)?,
        saver.stream_options,
    )
}

/// A VMDK records its own `name`.
pub fn write(
    saver: &Saver,
    disk: &View,
    name: &str,
    file: &File,
    stream_options: StreamOptions,
) -> Saved {
    let used: Vec<_> = disk.used()?.into_iter().collect();
    saver.add_to_total(used.len() as u64 * CLUSTER_BYTES);
    let pool = compress::processors()?;
    let capacity = disk.size().div_ceil(SECTOR as u64);
    let table_of = |start: &u64| (start / CLUSTER_BYTES / GRAINS_PER_TABLE) as usize;
    Stream::write(file, stream_options, &|_| Ok(()), |out| {
        let mut out = Sectors { out, written: 0 };
        let mut front = header(capacity, DIRECTORY_AT_END);
        front.extend(descriptor(name, capacity, saver.id_of(Path::new(name))).bytes());
        front.resize(CLUSTER_BYTES as usize, 0);
        out.put(&front)?;
        let tables = capacity.div_ceil(GRAIN_SECTORS * GRAINS_PER_TABLE);
        let mut directory = vec![[0; 4]; tables as usize];
        for starts in used.chunk_by(|a, b| table_of(a) == table_of(b)) {
            let grains = starts.par_iter().map(|start| grain(disk, *start));
            let grains = pool.install(|| grains.collect::<Result<Vec<_>>>())?;
            let mut table = [[0; 4]; GRAINS_PER_TABLE as usize];
            let mut number = None;
            for (start, grain) in starts.iter().zip(grains) {
                if let Some(grain) = grain {
                    let index = (start / CLUSTER_BYTES % GRAINS_PER_TABLE) as usize;
                    table[index] = out.put(&grain)?.to_le_bytes();
                    number = Some(table_of(start));
                }
            }
            if let Some(entry) = number.and_then(|number| directory.get_mut(number)) {
                *entry = out.mark(Marker::Table, table.as_flattened())?.to_le_bytes();
            }
            saver.advance(starts.len() as u64 * CLUSTER_BYTES)?;
        }
        let place = out.mark(Marker::Directory, directory.as_flattened())?;
        out.mark(Marker::Footer, &header(capacity, place.into()))?;
        out.mark(Marker::End, &[]).map(drop)
    })
}

impl Sectors<'_, '_> {
    /// Returns the number of the first sector that `bytes` take.
    fn put(&mut self, bytes: &[u8]) -> Result<u32> {
        let first = self.written;
        let count = bytes.len().div_ceil(SECTOR);
        self.out.put(bytes)?;
        self.out.put(&[0; SECTOR][..count * SECTOR - bytes.len()])?;
        self.written += count;
        u32::try_from(first).context("a VMDK holds at most 2 TiB")
    }

    fn mark(&mut self, kind: Marker, bytes: &[u8]) -> Result<u32> {
        let count = (bytes.len().div_ceil(SECTOR) as u64).to_le_bytes();
        self.put(&[&count[..], &[0; 4], &(kind as u32).to_le_bytes()].concat())?;
        self.put(bytes)
    }
}

/// Returns a compressed grain with its marker, or `None` if the grain is all zeros.
fn grain(disk: &View, start: u64) -> Result<Option<Vec<u8>>> {
    let length = disk.size().saturating_sub(start).min(CLUSTER_BYTES) as usize;
    let mut bytes = vec![0; length.next_multiple_of(SECTOR)];
    disk.read_at(&mut bytes, start)?;
    if sparse::is_zero(&bytes) {
        return Ok(None);
    }
    let mut zlib = ZlibEncoder::new(Vec::new(), Compression::default());
    zlib.write_all(&bytes)?;
    let packed = zlib.finish()?;
    let sector = start / SECTOR as u64;
    let length = (packed.len() as u32).to_le_bytes();
    Ok(Some([&sector.to_le_bytes()[..], &length, &packed].concat()))
}

fn header(capacity: u64, directory: u64) -> Vec<u8> {
    let mut header = [
        &b"KDMV"[..],
        &3u32.to_le_bytes(),
        &FLAGS.to_le_bytes(),
        &capacity.to_le_bytes(),
        &GRAIN_SECTORS.to_le_bytes(),
        // The descriptor starts at this sector.
        &1u64.to_le_bytes(),
        &DESCRIPTOR_SECTORS.to_le_bytes(),
        &(GRAINS_PER_TABLE as u32).to_le_bytes(),
        // There is no second directory.
        &[0; 8],
        &directory.to_le_bytes(),
        // The grains start at this sector.
        &GRAIN_SECTORS.to_le_bytes(),
        // These bytes say that the file was closed cleanly, hold the line ends, and name deflate.
        b"\0\n \r\n\x01\0",
    ]
    .concat();
    header.resize(SECTOR, 0);
    header
}

fn descriptor(name: &str, capacity: u64, id: [u8; 16]) -> String {
    let name = name.replace(
        |character: char| character == '"' || character.is_control(),
        "_",
    );
    let id = hex::encode(&id[..4]);
    let cylinders = capacity / (255 * 63);
    format!(
        r#"# Disk DescriptorFile
version=1
CID={id}
parentCID=ffffffff
createType="streamOptimized"

# Extent description
RW {capacity} SPARSE "{name}"

# The Disk Data Base
#DDB

ddb.virtualHWVersion = "4"
ddb.geometry.cylinders = "{cylinders}"
ddb.geometry.heads = "255"
ddb.geometry.sectors = "63"
ddb.adapterType = "lsilogic"
ddb.toolsVersion = "2147483647"
"#
    )
}
