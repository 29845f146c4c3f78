//! The formats that an image can be written in.

use std::path::Path;

use anyhow::Result;
use clap::builder::PossibleValue;

use super::save::Saver;
use crate::disk::View;
use crate::error::refuse;

/// Writes a disk into the empty file at a path.
type Save = fn(&Saver, &View, &Path) -> Result<()>;

#[derive(Clone, Copy, Debug)]
pub struct OutputFormat {
    /// Its value for `--format`, and its extension.
    pub name: &'static str,
    other_extensions: &'static [&'static str],
    pub(super) plain: Save,
    /// What `--compress` does instead, if it is allowed.
    pub(super) compressed: Option<Save>,
}

pub const RAW: OutputFormat = OutputFormat {
    name: "raw",
    other_extensions: &["img"],
    plain: Saver::raw,
    compressed: None,
};

pub const QCOW2: OutputFormat = OutputFormat {
    name: "qcow2",
    other_extensions: &[],
    plain: Saver::qcow2,
    // Clusters are compressed on several threads only if they may be written out of order.
    compressed: Some(|saver, disk, file| saver.convert(disk, file, "-O qcow2 -c -W")),
};

const FORMATS: &[OutputFormat] = &[
    RAW,
    QCOW2,
    OutputFormat {
        name: "vmdk",
        other_extensions: &[],
        plain: |saver, disk, file| saver.convert(disk, file, "-O vmdk"),
        compressed: Some(|saver, disk, file| {
            saver.convert(disk, file, "-O vmdk -o subformat=streamOptimized")
        }),
    },
    OutputFormat {
        name: "vhdx",
        other_extensions: &[],
        plain: |saver, disk, file| saver.convert(disk, file, "-O vhdx"),
        compressed: None,
    },
];

impl OutputFormat {
    /// The format that an output's extension asks for.
    pub fn of(path: &Path) -> Result<Self> {
        let name = path.file_name().unwrap_or_default();
        let name = name.to_string_lossy().to_lowercase();
        let fits = |format: &&Self| format.extensions().any(|it| name.ends_with(&it));
        if let Some(format) = FORMATS.iter().find(fits) {
            return Ok(*format);
        }
        let others = FORMATS.iter().filter(|format| !format.is(&QCOW2));
        let mut all: Vec<_> = [&QCOW2]
            .into_iter()
            .chain(others)
            .flat_map(Self::extensions)
            .collect();
        let (last, name) = (all.pop().unwrap_or_default(), path.display());
        refuse!(
            "{name}: the extension picks the disk format; use {} or {last}",
            all.join(", ")
        )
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
