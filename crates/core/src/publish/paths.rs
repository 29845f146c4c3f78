//! Where an output's path leads, and what is there already.

use std::fs::{self, Metadata};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::error::{bad_input, refuse};

/// The longest file name on Linux's usual filesystems.
const MAX_NAME: usize = 255;

/// The directory that holds `path`.
pub fn parent(path: &Path) -> &Path {
    path.parent()
        .filter(|parent| !parent.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}

/// Checks that an output can be written at `path`, and returns the metadata of what is there already.
pub(super) fn existing(path: &Path) -> Result<Option<Metadata>> {
    let name = path.display();
    let Some(last) = path.file_name() else {
        refuse!("`{name}` cannot be an output; name a new file or directory");
    };
    if last.len() > MAX_NAME {
        refuse!("{name} would have a name of more than {MAX_NAME} bytes; choose a shorter output");
    }
    let nearest = parent(path).ancestors().find(|dir| dir.exists());
    let nearest = nearest.unwrap_or(Path::new("."));
    if !nearest.is_dir() {
        refuse!("{name}: {} is not a directory", nearest.display());
    }
    if let Err(error) = rustix::fs::access(nearest, rustix::fs::Access::WRITE_OK) {
        refuse!(
            "{name}: cannot write in {}: {error}; choose another place",
            nearest.display()
        );
    }
    // A trailing slash would make the system follow a link.
    match fs::symlink_metadata(parent(path).join(last)) {
        Ok(found) => Ok(Some(found)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => refuse!("{name}: {error}"),
    }
}

pub(super) fn already_exists(path: &Path) -> anyhow::Error {
    bad_input!(
        "{} already exists; pass --force to replace it",
        path.display()
    )
}

/// Follows the links at `path`, and returns the final target even if it does not exist.
pub fn target_of(path: &Path) -> PathBuf {
    const MAX_LINKS: usize = 40;
    let follow = |path: &PathBuf| Some(path.with_file_name("").join(path.read_link().ok()?));
    std::iter::successors(Some(path.to_owned()), follow)
        .take(MAX_LINKS)
        .last()
        .unwrap_or_default()
}
