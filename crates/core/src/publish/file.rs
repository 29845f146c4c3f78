//! Outputs that are one file.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, Result};
use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;

use super::keys;
use super::paths::{already_exists, existing, parent, target_of};
use super::scratch::Scratch;
use crate::error::refuse;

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

pub(super) fn create_holding(path: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
    create_with_mode(path, mode)?.write_all(bytes)
}

/// A new file that has this mode, whatever the umask is.
pub(super) fn create_with_mode(path: &Path, mode: u32) -> io::Result<File> {
    let file = create(path, true)?;
    file.set_permissions(Permissions::from_mode(mode))?;
    Ok(file)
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

/// Syncs a directory. A failure is ignored, as some network filesystems cannot do it, and the outputs are complete
/// either way.
pub(super) fn sync_directory(dir: &Path) {
    let _ = File::open(dir).and_then(|dir| dir.sync_all());
}

/// Renames a file, unless something has the new name.
pub(super) fn rename_new(from: &Path, to: &Path) -> io::Result<()> {
    match renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE) {
        // NFS does not support RENAME_NOREPLACE, and some shared folders have no hard links either.
        Err(Errno::INVAL | Errno::NOSYS) => match fs::hard_link(from, to) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => fs::rename(from, to),
            linked => linked.and_then(|()| fs::remove_file(from)),
        },
        renamed => Ok(renamed?),
    }
}

/// Rewrites a file that users commit to git. Links are followed and kept, as several specs may share the file through
/// them.
pub fn update_file(path: &Path, bytes: &[u8]) -> Result<()> {
    write_file(&target_of(path), bytes, 0o644, true)
}
