//! Writes a tar of documents and blobs whose bytes depend on nothing but their content.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufWriter, Read, Write};
use std::path::Path;

use anyhow::{Context, Result};
use nodebake_core::digest::Digest;

use super::cache::{CHUNK, Cache};

pub struct TarWriter(tar::Builder<BufWriter<File>>);

impl TarWriter {
    pub fn create(path: &Path) -> Result<Self> {
        let file = nodebake_core::publish::create(path, false)
            .with_context(|| format!("writing {}", path.display()))?;
        Ok(Self(tar::Builder::new(BufWriter::with_capacity(
            CHUNK, file,
        ))))
    }

    pub fn text(&mut self, name: &str, text: &str) -> Result<()> {
        self.add(name, text.len() as u64, text.as_bytes())
    }

    pub fn finish(mut self, blobs: &BTreeSet<Digest>, cache: &Cache) -> Result<()> {
        for digest in blobs {
            cache.cancellation.check()?;
            let file = File::open(cache.path(digest))?;
            self.add(&digest.member(), file.metadata()?.len(), file)?;
        }
        Ok(self.0.into_inner()?.flush()?)
    }

    fn add(&mut self, name: &str, size: u64, content: impl Read) -> Result<()> {
        let mut header = tar::Header::new_gnu();
        header.set_size(size);
        header.set_mode(0o644);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(0);
        Ok(self.0.append_data(&mut header, name, content)?)
    }
}
