//! What a file holds.

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::fs::{File, Metadata};
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;

use crate::cache::DigestCache;
use crate::digest::Digest;
use crate::error::bad_input;
use crate::report::Cancellation;

/// The number of bytes that are copied between two checks for cancellation.
const STRIDE: u64 = 32 << 20;

#[derive(Clone, PartialEq, Eq)]
pub enum Content {
    Bytes(Vec<u8>),
    Host(HostFile),
}

impl Content {
    pub fn size(&self) -> u64 {
        match self {
            Self::Bytes(bytes) => bytes.len() as u64,
            Self::Host(file) => file.size,
        }
    }

    /// Writes exactly [`Self::size`] bytes, or fails.
    pub fn copy_to(&self, out: &mut impl Write, cancellation: &Cancellation) -> Result<()> {
        let host = match self {
            Self::Bytes(bytes) => return Ok(out.write_all(bytes)?),
            Self::Host(host) => host,
        };
        let name = host.path.display();
        let file = host.open()?;
        let mut left = host.size;
        while left > 0 {
            cancellation.check()?;
            let copied = io::copy(&mut (&file).take(left.min(STRIDE)), out)
                .with_context(|| format!("copying {name}"))?;
            ensure!(copied > 0, "{name} shrank while it was being copied");
            left -= copied;
        }
        Ok(())
    }
}

/// The bytes are not shown, as they may be a key.
impl fmt::Debug for Content {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bytes(bytes) => write!(f, "{} bytes", bytes.len()),
            Self::Host(file) => file.fmt(f),
        }
    }
}

/// A file on the machine that runs nodebake. It is streamed, never loaded whole.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct HostFile {
    pub path: PathBuf,
    pub size: u64,
    /// When its inode last changed. Unlike the time of its last write, no program can set this back.
    changed: (i64, i64),
}

impl HostFile {
    pub fn new(path: impl Into<PathBuf>, metadata: &Metadata) -> Self {
        Self {
            path: path.into(),
            size: metadata.len(),
            changed: (metadata.ctime(), metadata.ctime_nsec()),
        }
    }

    pub fn open(&self) -> Result<File> {
        let file = File::open(&self.path)
            .map_err(|error| bad_input!("{}: cannot read it: {error}", self.path.display()))?;
        self.check_unchanged()?;
        Ok(file)
    }

    /// Fails if the file was written, replaced or removed since it was first seen.
    pub fn check_unchanged(&self) -> Result<()> {
        ensure!(
            (self.path.metadata()).is_ok_and(|now| Self::new(&self.path, &now) == *self),
            "{} changed while nodebake was running; run it again",
            self.path.display()
        );
        Ok(())
    }
}

/// The digests of host files, each of which is read once however many nodes get it.
#[derive(Default)]
pub struct Digests(HashMap<HostFile, Digest>);

impl Digests {
    pub fn measure<'a>(
        files: impl Iterator<Item = &'a HostFile>,
        cache: &DigestCache,
        cancellation: &Cancellation,
    ) -> Result<Self> {
        let measure = |file: &HostFile| {
            let (digest, _) = cache.of_file(&file.open()?, cancellation)?;
            Ok((file.clone(), digest))
        };
        let files: BTreeSet<_> = files.collect();
        files
            .into_par_iter()
            .map(measure)
            .collect::<Result<_>>()
            .map(Self)
    }

    pub fn extend(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    pub fn of_file(&self, file: &HostFile) -> Result<Digest> {
        let digest = self.0.get(file).cloned();
        digest.with_context(|| format!("{} was not measured", file.path.display()))
    }

    pub fn of(&self, content: &Content) -> Result<Digest> {
        match content {
            Content::Bytes(bytes) => Ok(Digest::of(bytes)),
            Content::Host(file) => self.of_file(file),
        }
    }
}
