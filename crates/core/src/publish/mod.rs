//! Outputs that appear whole or not at all.
//!
//! An output is built in a [`Scratch`] directory beside it, and then renamed into place.

mod directory;
mod drafts;
mod keys;
mod scratch;
#[cfg(test)]
mod tests;
pub mod unfinished;

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;

pub use directory::check_directory;
pub use drafts::{Draft, Drafts};
pub use keys::is_secret_output;
pub use scratch::Scratch;

use crate::error::{bad_input, refuse};

/// The longest file name on Linux's usual filesystems.
const MAX_NAME: usize = 255;

/// Writes a small file, atomically and durably. Its mode is `mode`, whatever the umask.
pub fn write_file(path: &Path, bytes: &[u8], mode: u32, force: bool) -> Result<()> {
    check_file(path, force)?;
    let scratch = Scratch::beside(path)?;
    let draft = scratch.path().join("file");
    create_holding(&draft, bytes, mode).with_context(|| format!("writing {}", path.display()))?;
    if mode & 0o044 == 0 {
        keys::mark_secret(&draft);
    }
    publish_file(&draft, path, force)
}

fn create_holding(path: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
    let mut file = create(path, true)?;
    file.write_all(bytes)?;
    file.set_permissions(Permissions::from_mode(mode))
}

/// A new file that only its owner can read if it is `secret`, and that follows the umask if not.
pub fn create(path: &Path, secret: bool) -> io::Result<File> {
    File::options()
        .read(true)
        .write(true)
        .create_new(true)
        .mode(if secret { 0o600 } else { 0o666 })
        .open(path)
}

/// Refuses a path that [`publish_file`] would refuse.
pub fn check_file(path: &Path, force: bool) -> Result<()> {
    let name = path.display();
    if path.as_os_str().as_encoded_bytes().ends_with(b"/") {
        refuse!("{name} names a directory, but this output is a file; leave out the last /");
    }
    match existing(path)? {
        None => Ok(()),
        Some(found) if found.is_dir() => refuse!("{name} is a directory; name a file"),
        Some(found) if !found.is_file() && !found.is_symlink() => {
            refuse!("{name} is not a regular file; name another output")
        }
        Some(_) if force => keys::refuse_replacing_state(path),
        Some(_) => Err(already_exists(path)),
    }
}

/// Syncs `draft` and renames it to `path`. A link at `path` is replaced, never followed.
pub fn publish_file(draft: &Path, path: &Path, force: bool) -> Result<()> {
    let writing = || format!("writing {}", path.display());
    File::open(draft)
        .and_then(|file| file.sync_all())
        .with_context(writing)?;
    let renamed = if force {
        fs::rename(draft, path)
    } else {
        rename_new(draft, path)
    };
    match renamed {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            return Err(already_exists(path));
        }
        other => other.with_context(writing)?,
    }
    sync_directory(parent(path));
    Ok(())
}

/// A failure is ignored, as some network filesystems cannot sync a directory and the outputs are
/// whole either way.
fn sync_directory(dir: &Path) {
    let _ = File::open(dir).and_then(|dir| dir.sync_all());
}

/// The time that `SOURCE_DATE_EPOCH` gives, in seconds since 1970.
pub fn source_date() -> Result<Option<u64>> {
    let Some(value) = std::env::var_os("SOURCE_DATE_EPOCH").filter(|value| !value.is_empty())
    else {
        return Ok(None);
    };
    match value.to_string_lossy().trim().parse::<u32>() {
        Ok(seconds) => Ok(Some(seconds.into())),
        Err(_) => refuse!(
            "SOURCE_DATE_EPOCH is {value:?}; set it to a number of seconds since 1970, as `date +%s` prints"
        ),
    }
}

/// The directory that holds `path`.
pub fn parent(path: &Path) -> &Path {
    path.parent()
        .filter(|parent| !parent.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}

/// What is at `path`, once it is clear that something can be put there.
fn existing(path: &Path) -> Result<Option<Metadata>> {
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

fn already_exists(path: &Path) -> anyhow::Error {
    bad_input!(
        "{} already exists; pass --force to replace it",
        path.display()
    )
}

/// Renames a file, unless something has the new name.
fn rename_new(from: &Path, to: &Path) -> io::Result<()> {
    match renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE) {
        // NFS has no such rename, and some shared folders have no hard links either.
        Err(Errno::INVAL | Errno::NOSYS) => match fs::hard_link(from, to) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => fs::rename(from, to),
            linked => linked.and_then(|()| fs::remove_file(from)),
        },
        renamed => Ok(renamed?),
    }
}

/// Rewrites a file that is committed. Several specs may share one through links, which stay.
pub fn update_file(path: &Path, bytes: &[u8]) -> Result<()> {
    write_file(&target_of(path), bytes, 0o644, true)
}

/// Where links lead, even if nothing is there yet.
pub fn target_of(path: &Path) -> PathBuf {
    const MAX_LINKS: usize = 40;
    let follow = |path: &PathBuf| Some(path.with_file_name("").join(path.read_link().ok()?));
    std::iter::successors(Some(path.to_owned()), follow)
        .take(MAX_LINKS)
        .last()
        .unwrap_or_default()
}
