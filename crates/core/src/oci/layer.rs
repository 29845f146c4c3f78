//! Compresses a new layer into a file, and works out both of the digests that an image names it by.

use std::fs::File;
use std::io::{self, Write};

use crate::compress::{self, Codec};
use crate::digest::{Digest, HashingWriter};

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

impl LayerWriter {
    /// `file` must be empty.
    pub fn new(file: File) -> io::Result<Self> {
        let gzip = compress::Writer::new(Codec::Gzip, HashingWriter::new(file))?;
        Ok(Self(HashingWriter::new(gzip)))
    }

    pub fn finish(self) -> io::Result<Layer> {
        let (gzip, unpacked_digest) = self.0.finish();
        let (file, digest) = gzip.finish()?.finish();
        Ok(Layer {
            size: file.metadata()?.len(),
            file,
            digest,
            unpacked_digest,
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
