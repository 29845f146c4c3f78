//! The SHA-256, in hex, and the size of an output or an input.

use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::Result;
use sha2::{Digest, Sha256};

use crate::report::Cancellation;
use crate::sparse;

pub fn file_digest(path: &Path, cancellation: &Cancellation) -> Result<(String, u64)> {
    let mut digest = Sha256::new();
    let size = sparse::stream(&File::open(path)?, |bytes| {
        digest.update(bytes);
        cancellation.check()
    })?;
    Ok((hex::encode(digest.finalize()), size))
}

/// Over each entry's path, mode, and content or target, in order of name.
pub fn directory_digest(root: &Path, cancellation: &Cancellation) -> Result<(String, u64)> {
    let (mut digest, mut total) = (Sha256::new(), 0);
    for entry in walkdir::WalkDir::new(root).min_depth(1).sort_by_file_name() {
        let entry = entry?;
        let path = entry.path();
        let metadata = path.symlink_metadata()?;
        digest.update(
            path.strip_prefix(root)
                .unwrap_or(path)
                .as_os_str()
                .as_bytes(),
        );
        digest.update(format!("\0{:o}\0", metadata.mode()));
        if metadata.is_symlink() {
            digest.update(path.read_link()?.as_os_str().as_bytes());
        } else if metadata.is_file() {
            let (content, size) = file_digest(path, cancellation)?;
            digest.update(content);
            total += size;
        }
        digest.update("\0");
    }
    Ok((hex::encode(digest.finalize()), total))
}
