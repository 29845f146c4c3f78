//! The flags of `bake` that say how the images are saved.

use std::num::NonZeroUsize;
use std::path::Path;

use anyhow::Result;

use super::format::{OutputFormat, QCOW2};
use crate::error::refuse;

#[derive(Clone, Debug, Default, clap::Args)]
pub struct ExportOptions {
    /// Compress the image (qcow2 or vmdk)
    #[arg(long)]
    pub compress: bool,

    /// Write each node as a small qcow2 over an image that nodes like it share
    #[arg(long)]
    pub thin: bool,

    /// How many images to write at once [default: the number of processors]
    #[arg(long, value_name = "N")]
    pub jobs: Option<NonZeroUsize>,
}

impl ExportOptions {
    /// Refuses an output whose format is unknown, or cannot do what the flags ask.
    pub fn check(&self, output: &Path) -> Result<()> {
        let (name, format) = (output.display(), OutputFormat::of(output)?);
        if self.thin && !format.is(&QCOW2) {
            refuse!("--thin writes qcow2 only, so {name} needs the extension .qcow2");
        }
        if self.compress && format.compressed.is_none() {
            refuse!("--compress is for .qcow2 and .vmdk, and {name} is neither");
        }
        Ok(())
    }
}
