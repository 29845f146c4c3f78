//! qemu-img, which describes disk images and turns their formats into one another.

use std::path::{Path, PathBuf, absolute};
use std::process::Command;

use anyhow::{Context, Result};
use nodebake_core::report::Cancellation;
use nodebake_core::tool::{Process, ToolOutput};
use serde::Deserialize;

pub const REMEDY: &str = "install qemu-utils (Debian, Ubuntu) or qemu-img (Fedora, RHEL)";

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Info {
    pub filename: PathBuf,
    pub format: String,
    pub cluster_size: Option<u64>,
    pub virtual_size: u64,
    pub backing_filename: Option<String>,
    #[serde(default)]
    pub encrypted: bool,
    #[serde(default)]
    format_specific: serde_json::Value,
}

impl Info {
    /// The image's own file, and those that hold its data.
    pub fn files(&self) -> Vec<PathBuf> {
        let extents = self.format_specific.pointer("/data/extents");
        let extents = extents
            .and_then(|list| list.as_array())
            .into_iter()
            .flatten();
        let others = extents.filter_map(|extent| extent.get("filename"));
        let others = others.chain(self.format_specific.pointer("/data/data-file"));
        let others = others.filter_map(|name| name.as_str().map(PathBuf::from));
        others.chain([self.filename.clone()]).collect()
    }
}

/// Runs qemu-img with `arguments` and then `files`. A file that it replaces keeps its mode.
pub fn run(arguments: &[&str], files: &[&Path], cancellation: &Cancellation) -> Result<ToolOutput> {
    let mut command = Command::new("qemu-img");
    command.args(arguments);
    for file in files {
        // An absolute path cannot be taken for an option or for a protocol.
        command.arg(absolute(file)?);
    }
    Process::start(&mut command, REMEDY)?.finish(cancellation)
}

/// The first line that one of qemu's programs prints, such as `qemu-img version 7.2.0`.
pub fn version(program: &str) -> Result<String> {
    let running = Process::start(Command::new(program).arg("--version"), REMEDY)?;
    let said = running.finish(&Cancellation::default())?;
    let text = said
        .ok()
        .with_context(|| format!("{program} does not run; {REMEDY}"))?;
    Ok(text.lines().next().unwrap_or_default().to_owned())
}
