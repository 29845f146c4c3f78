//! Directories as outputs. Only one that nodebake made is ever replaced.
//!
//! Such a directory carries a mark in an extended attribute, so that no stray file reaches a node.
//! The mark names the directory's inode, so a copy of the overlay does not count as nodebake's.

use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use rustix::fs::{XattrFlags, lgetxattr, lsetxattr};

use super::paths::{already_exists, existing, parent};
use crate::error::refuse;

const ATTRIBUTE: &str = "user.nodebake";

/// Refuses a path at which no directory can be published. An empty directory may always be replaced.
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
        super::keys::refuse_replacing_state(path)
    } else {
        Err(already_exists(path))
    }
}

/// Marks the draft of `output` as made by nodebake. If the filesystem has no extended attributes, this returns the path
/// and text of a marker file instead.
pub fn mark(draft: &Path, output: &Path) -> Result<Option<(PathBuf, String)>> {
    let mark = mark_of(&fs::metadata(draft)?);
    let marked = lsetxattr(draft, ATTRIBUTE, mark.as_bytes(), XattrFlags::empty());
    Ok(marked.is_err().then(|| (mark_file(output), mark)))
}

/// Returns a directory's mark. The birth time tells it from a later directory that reuses its inode.
fn mark_of(dir: &Metadata) -> String {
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
        let expected = mark_of(&fs::symlink_metadata(path).ok()?);
        let mut buffer = [0; 64];
        let found = match lgetxattr(path, ATTRIBUTE, &mut buffer) {
            Ok(length) => buffer.get(..length)?.to_vec(),
            Err(_) => fs::read(mark_file(path)).ok()?,
        };
        (found == expected.as_bytes()).then_some(())
    };
    // There are three tries, as another run may replace the directory between the two reads of one
    // try.
    (0..3).any(|_| marked().is_some())
}
