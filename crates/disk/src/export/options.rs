//! How the images are to be saved, and which outputs that allows.

use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::Result;
use nodebake_core::error::refuse;
use nodebake_core::platform::Provider;
use nodebake_core::publish;

use super::Machine;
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
    /// Whether the machine's image in this format is compressed. The platforms that take a VMDK
    /// import only the compressed kind, which is called stream-optimized and cannot be booted as it is.
    pub(super) fn compresses(&self, format: &DiskFormat, machine: &Machine) -> bool {
        self.compress || (format.name == "vmdk" && machine.provider.is_some())
    }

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
                    "{name} is not in the same folder as {}; put all outputs of a run in one folder, because they are published together",
                    first.display()
                );
            }
            if !names.insert(output.file_name()) {
                refuse!("{name} is given twice as an output; name each output once");
            }
            can_compress |= format.can_compress();
        }
        if self.compress && !can_compress {
            let name = first.display();
            let suffixes = DiskFormat::compressible().map(|format| format!(".{}", format.name));
            let suffixes = listed(suffixes, "and");
            refuse!("--compress applies only to {suffixes}, and {name} has another format");
        }
        Ok(())
    }

    /// Refuses outputs that the provider does not accept. It accepts `formats` as well as qcow2 and
    /// raw. `place` says where the provider was set, for messages.
    pub fn check_provider(
        &self,
        outputs: &[PathBuf],
        provider: Provider,
        formats: &[&str],
        place: &str,
    ) -> Result<()> {
        if self.thin {
            refuse!(
                "{place}: {provider} needs a self-contained image, but a thin image depends on its backing files; leave out --thin"
            );
        }
        let accepted = [&[QCOW2.name, RAW.name], formats].concat();
        for output in outputs {
            let format = DiskFormat::of(output)?.name;
            if !accepted.contains(&format) {
                refuse!(
                    "{place}: {provider} does not accept .{format}, the format of {}; use .{}, or another provider",
                    output.display(),
                    accepted.join(", .")
                );
            }
        }
        Ok(())
    }
}
