//! Directories as outputs. Only one that nodebake made is ever replaced.
//!
//! Such a directory carries a mark in an extended attribute, so that no stray file reaches a node.
//! The mark names the directory's inode, so a copy of the overlay does not count as nodebake's.

use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{CWD, RenameFlags, XattrFlags, lgetxattr, lsetxattr, renameat_with};
use rustix::io::Errno;

use super::{already_exists, existing, parent, write_file};
use crate::error::refuse;

const ATTRIBUTE: &str = "user.nodebake";

/// Refuses a path that [`publish_directory`] would refuse. An empty directory is as good as none.
pub fn check_directory(path: &Path, force: bool) -> Result<()> {
    let name = path.display();
    let Some(found) = existing(path)? else {
        return Ok(());
    };
    if !found.is_dir() {
        refuse!("{name} exists and is not a directory; remove it, or name another output");
    }
    if fs::metadata(parent(path)).is_ok_and(|parent| parent.dev() != found.dev()) {
        refuse!("{name} is a mount point, which cannot be replaced; name a directory inside it");
    }
    if fs::read_dir(path).is_ok_and(|mut entries| entries.next().is_none()) {
        return Ok(());
    }
    if !is_marked(path) {
        refuse!(
            "{name} is a directory that nodebake did not make, so not even --force replaces it; remove it yourself, or name another output"
        );
    }
    if force {
        Ok(())
    } else {
        Err(already_exists(path))
    }
}

/// Renames `draft` to `path`. What it replaces is left beside `draft`, in the scratch directory.
pub fn publish_directory(draft: &Path, path: &Path, force: bool) -> Result<()> {
    let writing = || format!("writing {}", path.display());
    let mark = mark(&fs::metadata(draft).with_context(writing)?);
    let marked = lsetxattr(draft, ATTRIBUTE, mark.as_bytes(), XattrFlags::empty()).is_ok();
    match fs::rename(draft, path) {
        Ok(()) => {}
        Err(error)
            if matches!(
                error.kind(),
                io::ErrorKind::DirectoryNotEmpty | io::ErrorKind::AlreadyExists
            ) =>
        {
            check_directory(path, force)?;
            exchange(draft, path).with_context(writing)?;
        }
        Err(error) => return Err(error).with_context(writing),
    }
    if !marked {
        write_file(&mark_file(path), mark.as_bytes(), 0o644, true)?;
    }
    Ok(())
}

fn exchange(draft: &Path, path: &Path) -> io::Result<()> {
    match renameat_with(CWD, draft, CWD, path, RenameFlags::EXCHANGE) {
        Err(Errno::INVAL | Errno::NOSYS) => {
            fs::rename(path, draft.with_extension("old"))?;
            fs::rename(draft, path)
        }
        exchanged => Ok(exchanged?),
    }
}

/// The birth time tells a directory from a later one that was given the same inode.
fn mark(dir: &Metadata) -> String {
    let born = dir.created().ok();
    let born = born.and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok());
    format!("v1 {} {}", dir.ino(), born.unwrap_or_default().as_nanos())
}

/// Where the mark is kept on a filesystem without extended attributes: beside the directory.
fn mark_file(path: &Path) -> PathBuf {
    let mut name = OsString::from(".");
    name.push(path.file_name().unwrap_or_default());
    name.push(".nodebake");
    parent(path).join(name)
}

fn is_marked(path: &Path) -> bool {
    let marked = || {
        let expected = mark(&fs::symlink_metadata(path).ok()?);
        let mut buffer = [0; 64];
        let found = match lgetxattr(path, ATTRIBUTE, &mut buffer) {
            Ok(length) => buffer.get(..length)?.to_vec(),
            Err(_) => fs::read(mark_file(path)).ok()?,
        };
        (found == expected.as_bytes()).then_some(())
    };
    // Another run may replace the directory between the two looks that one try takes.
    (0..3).any(|_| marked().is_some())
}
