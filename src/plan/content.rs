//! What a file holds.

use std::fmt;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use crate::error::bad_input;
use crate::report::Cancellation;

/// How much is copied between two looks at the cancellation flag.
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

/// Shows no bytes, as they may be a key.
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
}

impl HostFile {
    /// Fails if the file no longer has the size that the Plan gives it.
    pub fn open(&self) -> Result<File> {
        let name = self.path.display();
        let file = File::open(&self.path)
            .map_err(|error| bad_input!("{name}: cannot read it: {error}"))?;
        ensure!(
            file.metadata()?.len() == self.size,
            "{name} changed while nodebake was running; run it again"
        );
        Ok(file)
    }
}
