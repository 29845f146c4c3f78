//! What a render or a bake made, as `--json` prints it.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rayon::prelude::*;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::plan::Plan;
use crate::provenance::Digests;

pub struct Summary {
    pub outputs: Vec<Output>,
    /// The images that thin outputs lie over.
    pub shared: Vec<PathBuf>,
    /// Those that the bake has measured already, for its checksum files.
    pub digests: Digests,
    pub started: Instant,
    /// Each from `started`, to the end of that stage.
    pub planned: Duration,
    pub written: Duration,
}

pub struct Output {
    pub node: String,
    pub path: PathBuf,
    pub holds_secrets: bool,
    /// The steps that put something in it.
    pub steps: Vec<&'static str>,
    /// Its checksum file, manifest and SBOM.
    pub provenance: Vec<PathBuf>,
}

impl Output {
    pub fn list<'a>(
        names: Vec<String>,
        paths: Vec<PathBuf>,
        plans: impl Iterator<Item = &'a Plan>,
    ) -> Vec<Self> {
        let output = |((node, path), plan): (_, &Plan)| Self {
            node,
            path,
            holds_secrets: plan.holds_secrets(),
            steps: plan.steps(),
            provenance: Vec::new(),
        };
        names
            .into_iter()
            .zip(paths)
            .zip(plans)
            .map(output)
            .collect()
    }
}

impl Summary {
    /// Reads every output, for its digest.
    pub fn to_json(&self) -> Result<Value> {
        let describe = |output: &Output| {
            let mut value = self.describe(&output.path)?;
            let more = json!({
                "node": output.node,
                "holdsSecrets": output.holds_secrets,
                "steps": output.steps,
                "provenance": output.provenance.iter().map(|path| path.to_string_lossy()).collect::<Vec<_>>(),
            });
            crate::document::merge_patch(&mut value, &more);
            Ok(value)
        };
        let outputs = self
            .outputs
            .par_iter()
            .map(describe)
            .collect::<Result<Vec<_>>>()?;
        let shared = self
            .shared
            .iter()
            .map(|path| self.describe(path))
            .collect::<Result<Vec<_>>>()?;
        let total = self.started.elapsed();
        Ok(json!({
            "version": 1,
            "outputs": outputs,
            "shared": shared,
            "seconds": {
                "planning": self.planned.as_secs_f64(),
                "writing": self.written.saturating_sub(self.planned).as_secs_f64(),
                "checksums": total.saturating_sub(self.written).as_secs_f64(),
                "total": total.as_secs_f64(),
            },
        }))
    }

    fn describe(&self, path: &Path) -> Result<Value> {
        let measured = match self.digests.of(path) {
            Ok(known) => Ok(known.clone()),
            Err(_) if path.is_dir() => directory_digest(path),
            Err(_) => file_digest(path),
        };
        let (digest, size) =
            measured.with_context(|| format!("reading {} for its digest", path.display()))?;
        Ok(
            json!({"path": path.to_string_lossy(), "digest": format!("sha256:{digest}"), "size": size}),
        )
    }
}

/// The SHA-256 in hex, and the size.
pub fn file_digest(path: &Path) -> io::Result<(String, u64)> {
    let mut reader = BufReader::with_capacity(1 << 20, File::open(path)?);
    let (mut digest, mut size) = (Sha256::new(), 0);
    while let bytes @ [_, ..] = reader.fill_buf()? {
        let length = bytes.len();
        digest.update(bytes);
        reader.consume(length);
        size += length as u64;
    }
    Ok((hex::encode(digest.finalize()), size))
}

/// Over each entry's path, mode, and content or target, in order of name.
fn directory_digest(root: &Path) -> io::Result<(String, u64)> {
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
            let (content, size) = file_digest(path)?;
            digest.update(content);
            total += size;
        }
        digest.update("\0");
    }
    Ok((hex::encode(digest.finalize()), total))
}
