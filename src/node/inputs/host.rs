//! Reading files and folders of the machine that runs nodebake.

use std::path::{Path, PathBuf};

use anyhow::Result;
use nodebake_core::error::bad_input;

/// The files directly in a folder, and links to files, in order of name. Hidden ones are left out.
pub fn files_in(folder: &Path, place: &str) -> Result<Vec<PathBuf>> {
    let entries = std::fs::read_dir(folder)
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut files: Vec<PathBuf> = entries.map_err(|error| unreadable(place, folder, &error))?;
    files.retain(|file| file.is_file() && !file_name(file).starts_with('.'));
    files.sort();
    Ok(files)
}

/// `path` itself, or if it is a folder, its files with one of these endings in any letter case.
pub fn files_at(path: &Path, endings: &[&str], place: &str) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut files = files_in(path, place)?;
    files.retain(|file| {
        endings
            .iter()
            .any(|end| file_name(file).to_lowercase().ends_with(end))
    });
    Ok(files)
}

pub fn file_name(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default();
    name.to_string_lossy().into_owned()
}

pub fn unreadable(place: &str, path: &Path, error: &dyn std::error::Error) -> anyhow::Error {
    bad_input!(
        "{place}: cannot read {}: {error}; correct the path, which is relative to the spec",
        path.display()
    )
}
