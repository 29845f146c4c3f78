//! The names of the files beside an image, and the line of its checksum file.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// The documents that describe an image. The statement is last, as it has the others' digests.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Document {
    Manifest,
    CycloneDx,
    Spdx,
    Statement,
}

impl Document {
    pub const ALL: [Self; 4] = [Self::Manifest, Self::CycloneDx, Self::Spdx, Self::Statement];

    pub fn beside(self, image: &Path) -> PathBuf {
        let suffix = match self {
            Self::Manifest => ".manifest.json",
            Self::CycloneDx => ".cdx.json",
            Self::Spdx => ".spdx.json",
            Self::Statement => ".intoto.json",
        };
        with_suffix(image, suffix)
    }
}

/// Returns the paths of the checksum file and the documents for the image at `path`.
pub fn files(path: &Path) -> Vec<PathBuf> {
    let mut files = vec![checksum_file(path)];
    files.extend(Document::ALL.map(|document| document.beside(path)));
    files
}

pub(super) fn checksum_file(image: &Path) -> PathBuf {
    with_suffix(image, ".sha256")
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

pub fn companions(outputs: &[Vec<PathBuf>]) -> Vec<PathBuf> {
    outputs
        .iter()
        .flatten()
        .flat_map(|output| files(output))
        .collect()
}

/// Formats a line as `sha256sum` does: the line starts with a backslash if its name has an escape.
pub(super) fn checksum_line(hex: &str, path: &Path) -> Vec<u8> {
    let name = path.file_name().unwrap_or_default().as_bytes();
    let escaped = name.iter().flat_map(|byte| match byte {
        b'\\' => br"\\",
        b'\n' => br"\n",
        _ => std::slice::from_ref(byte),
    });
    let escaped: Vec<_> = escaped.copied().collect();
    let sign = if escaped == name { "" } else { r"\" };
    [format!("{sign}{hex}  ").as_bytes(), &escaped, b"\n"].concat()
}
