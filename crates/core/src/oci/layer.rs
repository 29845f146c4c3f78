//! Compresses a new layer into a file, and works out both of the digests that an image names it by.

use std::fs::File;
use std::io::{self, Write};

use crate::compress::{self, Codec};
use crate::digest::{Digest, Hasher};

pub struct Layer {
    /// The layer as a gzipped tar.
    pub file: File,
    pub size: u64,
    pub digest: Digest,
    /// The digest of the tar itself, which an image's configuration calls a `diff_id`.
    pub unpacked_digest: Digest,
}

/// Takes the bytes of a layer's tar.
pub struct LayerWriter(HashingWriter<compress::Writer<HashingWriter<File>>>);

struct HashingWriter<W> {
    out: W,
    hasher: Hasher,
}

impl LayerWriter {
    /// `file` must be empty.
    pub fn new(file: File) -> io::Result<Self> {
        let gzip = compress::Writer::new(Codec::Gzip, HashingWriter::new(file))?;
        Ok(Self(HashingWriter::new(gzip)))
    }

    pub fn finish(self) -> io::Result<Layer> {
        let unpacked = self.0;
        let packed = unpacked.out.finish()?;
        Ok(Layer {
            size: packed.out.metadata()?.len(),
            file: packed.out,
            digest: packed.hasher.finish(),
            unpacked_digest: unpacked.hasher.finish(),
        })
    }
}

impl Write for LayerWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl<W> HashingWriter<W> {
    fn new(out: W) -> Self {
        let hasher = Hasher::default();
        Self { out, hasher }
    }
}

impl<W: Write> Write for HashingWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.hasher.update(bytes);
        self.out.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
