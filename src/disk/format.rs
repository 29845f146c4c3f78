//! Disk image formats.

use std::path::Path;

use anyhow::Result;

use crate::error::refuse;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Raw,
    Qcow2,
    Vmdk,
    Vhdx,
}

impl Format {
    /// The format that an output's extension asks for.
    pub fn of_output(path: &Path) -> Result<Self> {
        let extension = path.extension().unwrap_or_default();
        Ok(match extension.to_string_lossy().to_lowercase().as_str() {
            "raw" | "img" => Self::Raw,
            "qcow2" => Self::Qcow2,
            "vmdk" => Self::Vmdk,
            "vhdx" => Self::Vhdx,
            _ => refuse!(
                "{}: the extension picks the disk format; use .qcow2, .raw, .img, .vmdk or .vhdx",
                path.display()
            ),
        })
    }

    /// The format of a file that starts with `head`. Its name is no guide: Ubuntu's `.img` is qcow2.
    pub fn of_content(head: &[u8]) -> Self {
        let magics: [(&[u8], _); 4] = [
            (b"QFI\xfb", Self::Qcow2),
            (b"KDMV", Self::Vmdk),
            (b"# Disk DescriptorFile", Self::Vmdk),
            (b"vhdxfile", Self::Vhdx),
        ];
        let found = magics.iter().find(|(magic, _)| head.starts_with(magic));
        found.map_or(Self::Raw, |(_, format)| *format)
    }

    /// As qemu-img spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Raw => "raw",
            Self::Qcow2 => "qcow2",
            Self::Vmdk => "vmdk",
            Self::Vhdx => "vhdx",
        }
    }
}
