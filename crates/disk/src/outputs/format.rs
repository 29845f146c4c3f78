//! The formats that an image can be written in.

use std::fs::File;
use std::path::Path;

use Save::{ByQemuImg, Own};
use anyhow::Result;
use clap::builder::PossibleValue;
use indicatif::HumanBytes;
use nodebake_core::compress::Codec;
use nodebake_core::error::refuse;

use super::save::{Image, Saved, Saver};
use super::{container, gce, ova, vhd, vmdk};
use crate::View;

/// Writes a disk into the empty file at a path.
#[derive(Clone, Copy, Debug)]
pub(super) enum Save {
    Own(fn(&Saver, &Image, &Path) -> Saved),
    ByQemuImg(fn(&Saver, &View, &Path) -> Result<()>),
}

#[derive(Clone, Copy, Debug)]
pub struct OutputFormat {
    /// The format's value for `--format`, and its extension.
    pub name: &'static str,
    other_extensions: &'static [&'static str],
    plain: Save,
    /// What `--compress` does instead, if it is allowed.
    pub(super) compressed: Option<Save>,
    /// Whether the file takes about as much room as the disk's data.
    pub(super) is_full_size: bool,
    /// The disk's size must be a multiple of this many bytes.
    unit: u64,
    max_gib: u64,
}

const fn format(name: &'static str, plain: Save) -> OutputFormat {
    OutputFormat {
        name,
        other_extensions: &[],
        plain,
        compressed: None,
        is_full_size: false,
        unit: 1,
        max_gib: u64::MAX,
    }
}

pub const RAW: OutputFormat = OutputFormat {
    other_extensions: &["img"],
    is_full_size: true,
    ..format(
        "raw",
        Own(|saver, image, path| {
            saver.raw(&image.disk, path)?;
            saver.read_back(path)
        }),
    )
};

pub const QCOW2: OutputFormat = OutputFormat {
    compressed: Some(ByQemuImg(|saver, disk, path| {
        saver.compressed_qcow2(disk, path)
    })),
    is_full_size: true,
    ..format(
        "qcow2",
        Own(|saver, image, path| {
            saver.whole_qcow2(&image.disk, &File::create(path)?, saver.stream_options)
        }),
    )
};

/// The tables of a sparse VMDK count sectors in 32 bits.
const MAX_VMDK_GIB: u64 = 2047;

#[rustfmt::skip]
const FORMATS: &[OutputFormat] = &[
    RAW,
    QCOW2,
    OutputFormat {
        compressed: Some(Own(vmdk::save)),
        max_gib: MAX_VMDK_GIB,
        is_full_size: true,
        ..format("vmdk", ByQemuImg(|saver, disk, path| saver.sparse_vmdk(disk, path)))
    },
    OutputFormat { is_full_size: true, ..format("vhdx", ByQemuImg(|saver, disk, path| saver.vhdx(disk, path))) },
    OutputFormat { is_full_size: true, unit: 1 << 20, max_gib: 2040, ..format("vhd", Own(vhd::save)) },
    OutputFormat { max_gib: MAX_VMDK_GIB, ..format("ova", Own(ova::save)) },
    OutputFormat { unit: 1 << 30, max_gib: 2048, ..format("tar.gz", Own(gce::save)) },
    format("raw.gz", Own(|saver, image, path| saver.packed(&image.disk, path, Codec::Gzip))),
    format("raw.xz", Own(|saver, image, path| saver.packed(&image.disk, path, Codec::Xz))),
    format("raw.zst", Own(|saver, image, path| saver.packed(&image.disk, path, Codec::Zstd))),
    format("oci.tar", Own(container::save)),
];

impl OutputFormat {
    /// The format that an output's extension asks for.
    pub fn of(path: &Path) -> Result<Self> {
        let name = path.file_name().unwrap_or_default();
        let name = name.to_string_lossy().to_lowercase();
        let fits = |format: &&Self| {
            format
                .extensions()
                .any(|extension| name.ends_with(&extension))
        };
        if let Some(format) = FORMATS.iter().find(fits) {
            return Ok(*format);
        }
        let others = FORMATS.iter().filter(|format| !format.is(&QCOW2));
        let mut all: Vec<_> = [&QCOW2]
            .into_iter()
            .chain(others)
            .flat_map(Self::extensions)
            .collect();
        let last = all.pop().unwrap_or_default();
        let name = path.display();
        refuse!(
            "{name}: the extension picks the disk format; use {} or {last}",
            all.join(", ")
        )
    }

    /// Refuses a disk of `size` bytes that `output`, of this format, cannot hold.
    pub(super) fn check_size(&self, output: &Path, size: u64) -> Result<()> {
        let name = output.display();
        let format = self.name;
        let most = self.max_gib;
        if size.div_ceil(1 << 30) > most {
            refuse!(
                "{name}: a .{format} holds at most {most} GiB, and the disk has {}; use a smaller disk or another format",
                HumanBytes(size)
            );
        }
        if !size.is_multiple_of(self.unit) {
            let unit = if self.unit == 1 << 30 { 'G' } else { 'M' };
            refuse!(
                "{name}: the disk in a .{format} must be whole {unit}iB, and this one has {size} bytes; bake it with --size {}{unit}",
                size.div_ceil(self.unit)
            );
        }
        Ok(())
    }

    pub(super) fn save(&self, compress: bool) -> Save {
        self.compressed.filter(|_| compress).unwrap_or(self.plain)
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        self.name == other.name
    }

    fn extensions(&self) -> impl Iterator<Item = String> {
        let all = [&self.name].into_iter().chain(self.other_extensions);
        all.map(|extension| format!(".{extension}"))
    }
}

impl clap::ValueEnum for OutputFormat {
    fn value_variants<'a>() -> &'a [Self] {
        FORMATS
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(self.name))
    }
}
