//! Unpacks an archive that the spec's `files` name.
//!
//! No name from the archive ever becomes a path on this machine. Each regular file is stored under a
//! number in one flat folder, beside an index of the archive's paths.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufReader, Read, Seek};
use std::path::Path;

use anyhow::{Context, Result};
use flate2::bufread::MultiGzDecoder;
use nodebake_core::error::{bad_input, refuse};
use nodebake_core::report::Cancellation;
use nodebake_core::untar::HeaderLimit;
use serde::{Deserialize, Serialize};
use tar::EntryType;

const INDEX: &str = "index.json";
const MAX_MEMBERS: usize = 50_000;
const MAX_PATH: usize = 4095;
/// The largest allowed ratio of unpacked to packed size, above which it is taken for a decompression bomb.
const MAX_EXPANSION: u64 = 100;
/// Any archive may unpack to this many bytes, whatever its ratio.
const ALWAYS_ALLOWED_BYTES: u64 = 16 << 20;
/// This is several times what `xz -9` needs.
const MAX_XZ_MEMORY: u64 = 256 << 20;

const TAR_MAGIC_OFFSET: usize = 257;
const TAR_BLOCK: u64 = 512;
const FORMATS: &str =
    "nodebake reads zip, and tar that is plain or compressed with gzip, xz or zstd";

/// The entries of an archive, by their relative paths.
pub type Members = BTreeMap<String, Member>;

/// Of an entry's owner and mode, only whether it is executable is kept.
#[derive(Clone, Serialize, Deserialize)]
pub enum Member {
    Directory,
    File {
        /// The name of the file in the folder that holds the content.
        stored_as: String,
        size: u64,
        is_executable: bool,
    },
    Link(String),
}

struct Unpacker<'a> {
    dir: &'a Path,
    cancellation: &'a Cancellation,
    members: Members,
    count: usize,
    bytes_left: u64,
}

/// Reads the index in a folder that [`unpack`] has made.
pub fn members(dir: &Path) -> Result<Members> {
    let index = dir.join(INDEX);
    let reading = || format!("reading {}", index.display());
    serde_json::from_slice(&fs::read(&index).with_context(reading)?).with_context(reading)
}

pub fn unpack(archive: &Path, dir: &Path, cancellation: &Cancellation) -> Result<()> {
    let mut file = File::open(archive)?;
    let packed_size = file.metadata()?.len();
    let limit = packed_size.saturating_mul(MAX_EXPANSION);
    let mut start = Vec::new();
    (&file).take(TAR_BLOCK).read_to_end(&mut start)?;
    file.rewind()?;
    fs::create_dir(dir)?;
    let mut unpacker = Unpacker {
        dir,
        cancellation,
        members: Members::new(),
        count: 0,
        bytes_left: limit.max(ALWAYS_ALLOWED_BYTES),
    };
    let reader = BufReader::new(file);
    match start[..] {
        [b'P', b'K', 3, 4, ..] => unpacker.zip(reader)?,
        [0x1f, 0x8b, ..] => unpacker.tar(MultiGzDecoder::new(reader))?,
        [0x28, 0xb5, 0x2f, 0xfd, ..] => unpacker.tar(zstd::Decoder::with_buffer(reader)?)?,
        [0xfd, b'7', b'z', b'X', b'Z', ..] => {
            let flags = liblzma::stream::CONCATENATED;
            let stream = liblzma::stream::Stream::new_stream_decoder(MAX_XZ_MEMORY, flags)?;
            unpacker.tar(liblzma::bufread::XzDecoder::new_stream(reader, stream))?;
        }
        _ if (start.get(TAR_MAGIC_OFFSET..)).is_some_and(|rest| rest.starts_with(b"ustar")) => {
            unpacker.tar(reader)?;
        }
        _ => refuse!(
            "this is not an archive that can be unpacked; {FORMATS}. For a single file, remove `unpack` and `member`"
        ),
    }
    let index = serde_json::to_vec(&unpacker.members)?;
    Ok(fs::write(dir.join(INDEX), index)?)
}

impl Unpacker<'_> {
    fn tar(&mut self, reader: impl Read) -> Result<()> {
        let damaged =
            |error| bad_input!("the archive is damaged, or is no tar: {error}; {FORMATS}");
        let meter = HeaderLimit::default();
        let mut archive = tar::Archive::new(meter.on(reader));
        for entry in meter.entries(archive.entries().map_err(damaged)?) {
            let mut entry = entry.map_err(damaged)?;
            // The content of every kind of entry must be decompressed, if only to skip it.
            let size = entry.size();
            self.count_entry(size)?;
            let name = text(&entry.path_bytes())?;
            let target = text(&entry.link_name_bytes().unwrap_or_default())?;
            let member = match entry.header().entry_type() {
                EntryType::XGlobalHeader => continue,
                EntryType::Directory => Member::Directory,
                EntryType::Symlink => Member::Link(target),
                EntryType::Link => self.hard_link(&name, &target)?,
                EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                    let mode = entry.header().mode().map_err(damaged)?;
                    self.store(&name, &mut entry, size, mode)?
                }
                _ => refuse!(
                    "the archive's entry {name:?} is a device or a pipe, which nodebake does not write; use an archive without it"
                ),
            };
            self.add(&name, member)?;
        }
        Ok(())
    }

    fn zip(&mut self, reader: impl Read + Seek) -> Result<()> {
        let damaged = |error| bad_input!("the zip archive cannot be read: {error}");
        let mut archive = zip::ZipArchive::new(reader).map_err(damaged)?;
        for index in 0..archive.len() {
            let mut entry = archive.by_index(index).map_err(damaged)?;
            let size = entry.size();
            self.count_entry(size)?;
            // Some programs on Windows write its separator.
            let name = text(entry.name_raw())?.replace('\\', "/");
            let member = if name.ends_with('/') {
                Member::Directory
            } else if entry.is_symlink() {
                let mut target = Vec::new();
                (&mut entry)
                    .take(MAX_PATH as u64 + 1)
                    .read_to_end(&mut target)?;
                Member::Link(text(&target)?)
            } else {
                let mode = entry.unix_mode().unwrap_or_default();
                self.store(&name, &mut entry, size, mode)?
            };
            self.add(&name, member)?;
        }
        Ok(())
    }

    fn count_entry(&mut self, size: u64) -> Result<()> {
        self.cancellation.check()?;
        self.count += 1;
        if self.count > MAX_MEMBERS {
            refuse!(
                "the archive has more entries than the limit of {MAX_MEMBERS}; unpack it yourself, and name the folder as a `source`"
            );
        }
        self.count_bytes(size)
    }

    fn count_bytes(&mut self, size: u64) -> Result<()> {
        let Some(left) = self.bytes_left.checked_sub(size) else {
            refuse!(
                "the archive expands to more than {MAX_EXPANSION} times its size; if you trust it, unpack it yourself, and name the folder as a `source`"
            );
        };
        self.bytes_left = left;
        Ok(())
    }

    fn store(&mut self, name: &str, content: impl Read, size: u64, mode: u32) -> Result<Member> {
        let stored_as = self.count.to_string();
        let mut file = File::create_new(self.dir.join(&stored_as))?;
        // One byte more shows an entry that is longer than it says, and has zip check its CRC.
        let copied = io::copy(&mut content.take(size + 1), &mut file)
            .with_context(|| format!("unpacking the archive's entry {name:?}"))?;
        if copied != size {
            refuse!("the archive is damaged: its entry {name:?} does not have the stated size");
        }
        Ok(Member::File {
            stored_as,
            size,
            is_executable: mode & 0o100 != 0,
        })
    }

    fn hard_link(&mut self, name: &str, target: &str) -> Result<Member> {
        let Some(file @ Member::File { size, .. }) = self.members.get(&relative(target)?) else {
            refuse!(
                "the archive's entry {name:?} is a hard link to {target:?}, which is not a file before it"
            );
        };
        let file = file.clone();
        // The image gets another copy of the file.
        self.count_bytes(*size)?;
        Ok(file)
    }

    /// A later entry replaces an earlier one of the same path, as it does in tar.
    fn add(&mut self, name: &str, member: Member) -> Result<()> {
        if matches!(&member, Member::Link(target) if target.is_empty()) {
            refuse!("the archive is damaged: its link {name:?} has no target");
        }
        let path = relative(name)?;
        self.count_bytes(path.len() as u64)?;
        if !path.is_empty() {
            self.members.insert(path, member);
        }
        Ok(())
    }
}

fn text(bytes: &[u8]) -> Result<String> {
    match str::from_utf8(bytes) {
        Ok(text) if text.len() <= MAX_PATH && !text.contains(char::is_control) => Ok(text.into()),
        _ => refuse!(
            "the archive has a name that is too long, has a control character or is not UTF-8: {:?}",
            format!("{:.80}", String::from_utf8_lossy(bytes))
        ),
    }
}

/// The path without any `.` or empty name. It is empty for the archive's own root.
pub fn relative(path: &str) -> Result<String> {
    let names = path.split('/').filter(|name| !["", "."].contains(name));
    let names: Vec<_> = names.collect();
    if path.starts_with('/') || names.contains(&"..") {
        refuse!("{path:?} leads outside the archive, so nodebake does not unpack it");
    }
    Ok(names.join("/"))
}
