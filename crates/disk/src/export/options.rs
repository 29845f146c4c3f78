//! How the images are to be saved, and which outputs that allows.

use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::Result;
use nodebake_core::error::refuse;
use nodebake_core::platform::Provider;
use nodebake_core::publish;

use crate::outputs::{DiskFormat, QCOW2, RAW, listed};

#[derive(Clone, Copy, Debug, Default)]
pub struct ExportOptions {
    /// Whether to compress the images whose formats leave that choice.
    pub compress: bool,
    /// Whether each node is a small qcow2 over an image that nodes like it share.
    pub thin: bool,
    /// How many images to write at once. `None` means one for each processor.
    pub jobs: Option<NonZeroUsize>,
}

impl ExportOptions {
    /// Refuses outputs that cannot be made together, or whose formats cannot do what the flags ask.
    pub fn check(&self, outputs: &[PathBuf]) -> Result<()> {
        let Some(first) = outputs.first() else {
            return Ok(());
        };
        let folder = |output| std::path::absolute(publish::parent(output));
        let mut names = BTreeSet::new();
        let mut can_compress = false;
        for output in outputs {
            let name = output.display();
            let format = DiskFormat::of(output)?;
            if self.thin && !format.is(&QCOW2) {
                refuse!("--thin writes qcow2 only, so {name} needs the extension .qcow2");
            }
            if folder(output)? != folder(first)? {
                refuse!(
                    "{name} is not beside {}, and a run's outputs appear together; name one folder for all",
                    first.display()
                );
            }
            if !names.insert(output.file_name()) {
                refuse!("{name} is asked for twice; name each output once");
            }
            can_compress |= format.can_compress();
        }
        if self.compress && !can_compress {
            let name = first.display();
            let suffixes = DiskFormat::compressible().map(|format| format!(".{}", format.name));
            let suffixes = listed(suffixes, "and");
            refuse!("--compress is for {suffixes}, and {name} is neither");
        }
        Ok(())
    }

    /// Refuses outputs that the platform cannot take. It takes `formats` besides the plain ones, and is set at `place`.
    pub fn check_provider(
        &self,
        outputs: &[PathBuf],
        provider: Provider,
        formats: &[&str],
        place: &str,
    ) -> Result<()> {
        if self.thin {
            refuse!(
                "{place}: {provider} takes a whole image, and a thin one needs the files beside it; leave out --thin"
            );
        }
        let taken = [&[QCOW2.name, RAW.name], formats].concat();
        for output in outputs {
            let format = DiskFormat::of(output)?.name;
            if !taken.contains(&format) {
                refuse!(
                    "{place}: {provider} takes no .{format}, as {} would be; use .{}, or another provider",
                    output.display(),
                    taken.join(", .")
                );
            }
        }
        Ok(())
    }
}
