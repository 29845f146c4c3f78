//! Packs the cache's blobs into a tar whose bytes depend on nothing but their content.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::BufWriter;
use std::path::Path;

use anyhow::{Context, Result};
use nodebake_core::digest::Digest;
use nodebake_core::publish;
use nodebake_core::tar_writer::{Dialect, TarWriter};

use super::cache::{CHUNK, Cache};

type TarFile = TarWriter<BufWriter<File>>;

pub fn create(path: &Path) -> Result<TarFile> {
    let file =
        publish::create(path, false).with_context(|| format!("writing {}", path.display()))?;
    let out = BufWriter::with_capacity(CHUNK, file);
    Ok(TarWriter::new(out, Dialect::Gnu, 0))
}

pub fn finish_with_blobs(mut tar: TarFile, blobs: &BTreeSet<Digest>, cache: &Cache) -> Result<()> {
    for digest in blobs {
        cache.cancellation.check()?;
        let file = File::open(cache.path(digest))?;
        tar.file(&digest.member(), file.metadata()?.len(), file)?;
    }
    tar.finish().map(drop)
}
