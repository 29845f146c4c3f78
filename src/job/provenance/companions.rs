//! The names of the files beside an image, and the line of its checksum file.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// Returns the paths of the checksum file, the manifest and the SBOM for the image at `path`.
pub fn files(path: &Path) -> [PathBuf; 3] {
    [".sha256", ".manifest.json", ".cdx.json"].map(|suffix| {
        let mut name = path.as_os_str().to_owned();
        name.push(suffix);
        name.into()
    })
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
