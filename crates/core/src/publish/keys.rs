//! Keeps an output from replacing a cluster's state, and keeps an output that holds keys from being used as an input.

use std::fs::{File, Metadata};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::Result;
use rustix::fs::{XattrFlags, lgetxattr, lsetxattr};

use crate::error::refuse;

const ATTRIBUTE: &str = "user.nodebake.secret";

/// Refuses to replace `output` if it is, or holds, any cluster's state.
pub fn refuse_replacing_state(output: &Path) -> Result<()> {
    let entries = walkdir::WalkDir::new(output)
        .follow_root_links(false)
        .into_iter();
    for entry in entries.flatten().filter(|entry| {
        entry.file_type().is_file()
            && ["state.json", "state.age"]
                .iter()
                .any(|name| entry.file_name() == *name)
    }) {
        let mut start = Vec::new();
        let _ = File::open(entry.path()).and_then(|file| file.take(64).read_to_end(&mut start));
        if crate::secrets::is_state(&start) || start.starts_with(b"-----BEGIN AGE") {
            refuse!(
                "{} is a cluster's state, with its CA, so not even --force replaces it; name another output",
                entry.path().display()
            );
        }
    }
    Ok(())
}

/// Marks a draft as secret. A failure is ignored, as some filesystems have no extended attributes, and the output is
/// complete either way.
pub fn mark_secret(draft: &Path) {
    let _ = lsetxattr(draft, ATTRIBUTE, b"1", XattrFlags::empty());
}

pub fn is_secret_output(path: &Path, metadata: &Metadata) -> bool {
    let may_be = metadata.is_dir() || metadata.permissions().mode() & 0o044 == 0;
    may_be && lgetxattr(path, ATTRIBUTE, &mut [0; 8]).is_ok()
}
