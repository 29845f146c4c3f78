//! Bases as they are published: compressed with xz, gzip or zstd.

use std::fs::File;
use std::io::{BufReader, Read, Seek};
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result};
use nodebake_core::error::{bad_input, refuse};
use nodebake_core::publish;
use nodebake_core::report::Reporter;
use nodebake_core::sparse;

use super::window::Fields;

/// The limit on a decompressed base. It is twice the size of the largest published disks, which are
/// Azure's.
pub const MAX_UNPACKED_GIB: u64 = 64;
/// The memory limit of the xz decoder. A file from `xz -9` needs a quarter of it.
const MAX_XZ_MEMORY: u64 = 256 << 20;
const PIECE: usize = 256 << 10;

#[derive(Clone, Copy)]
pub enum Compression {
    Xz,
    Gzip,
    Zstd,
}

impl Compression {
    pub fn of(head: &Fields) -> Option<Self> {
        let signatures: [(&[u8], _); 4] = [
            (b"\xfd7zXZ\0", Self::Xz),
            (b"\x1f\x8b\x08", Self::Gzip),
            (b"\x28\xb5\x2f\xfd", Self::Zstd),
            // pzstd starts with a frame that decoders skip.
            (b"\x50\x2a\x4d\x18", Self::Zstd),
        ];
        let found = signatures.iter().find(|(magic, _)| head.has(0, magic));
        found.map(|(_, compression)| *compression)
    }

    fn decoder(self, mut file: &File) -> Result<Box<dyn Read + '_>> {
        use liblzma::stream::{CONCATENATED, Stream};

        file.rewind()?;
        let input = BufReader::with_capacity(PIECE, file);
        Ok(match self {
            Self::Xz => {
                let stream = Stream::new_stream_decoder(MAX_XZ_MEMORY, CONCATENATED)?;
                Box::new(liblzma::bufread::XzDecoder::new_stream(input, stream))
            }
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(input)),
            Self::Zstd => Box::new(zstd::Decoder::with_buffer(input)?),
        })
    }

    /// Decompresses `packed` into a new sparse file at `to`. `path` is the name of `packed` in
    /// messages.
    pub fn unpack(
        self,
        packed: &File,
        path: &Path,
        to: &Path,
        report: &dyn Reporter,
    ) -> Result<()> {
        let name = path.display();
        report.stage(&format!("Unpacking {name}"));
        let writing = || {
            format!(
                "writing {} (set TMPDIR to use another folder)",
                to.display()
            )
        };
        let output = publish::create(to, true).with_context(writing)?;
        let mut decoder = self.decoder(packed)?;
        let total = packed.metadata()?.len();
        let mut piece = Vec::with_capacity(PIECE);
        let mut size = 0;
        loop {
            report.cancellation().check()?;
            piece.clear();
            let read = (&mut decoder).take(PIECE as u64).read_to_end(&mut piece);
            let read = read.map_err(|error| {
                bad_input!("{name} is truncated or damaged: {error}; download or build it again")
            })?;
            if read == 0 {
                return output.set_len(size).with_context(writing);
            }
            if size >= MAX_UNPACKED_GIB << 30 {
                refuse!(
                    "{name} unpacks to more than the limit of {MAX_UNPACKED_GIB} GiB; if you trust it, unpack it yourself"
                );
            }
            if !sparse::is_zero(&piece) {
                output.write_all_at(&piece, size).with_context(writing)?;
            }
            size += read as u64;
            report.progress((&*packed).stream_position()?, total);
        }
    }
}
