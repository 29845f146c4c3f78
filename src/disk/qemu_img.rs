//! qemu-img, which turns disk formats into one another.

use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf, absolute};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use serde::Deserialize;

use super::format::Format;
use super::sys;
use crate::error::bad_input;
use crate::report::Cancellation;

pub const REMEDY: &str = "install qemu-utils (Debian, Ubuntu) or qemu-img (Fedora, RHEL)";

/// What qemu-img said when it failed.
#[derive(Debug)]
struct Complaint(String);

impl std::fmt::Display for Complaint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Complaint {}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Info {
    filename: PathBuf,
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
        let extents = extents.and_then(|it| it.as_array()).into_iter().flatten();
        let others = extents.filter_map(|extent| extent.get("filename"));
        let others = others.chain(self.format_specific.pointer("/data/data-file"));
        let others = others.filter_map(|name| name.as_str().map(PathBuf::from));
        others.chain([self.filename.clone()]).collect()
    }
}

/// Describes an image and, with `chain`, its backing files after it.
pub fn info(
    image: &Path,
    format: Format,
    chain: bool,
    cancellation: &Cancellation,
) -> Result<Vec<Info>> {
    let mut command = qemu_img(["info", "--output=json", "-f", format.name()]);
    // An absolute path cannot be taken for an option or for a protocol.
    command
        .args(chain.then_some("--backing-chain"))
        .arg(absolute(image)?);
    let json = run(command, cancellation).map_err(|error| match error.downcast() {
        Ok(Complaint(cause)) => bad_input!(
            "{} is not a usable {} disk image: {cause}",
            image.display(),
            format.name()
        ),
        Err(error) => error,
    })?;
    let json = if chain { json } else { format!("[{json}]") };
    serde_json::from_str(&json).context("reading the output of qemu-img info")
}

/// A file that is already at `to` keeps its mode.
pub fn convert(
    from: (&Path, Format),
    to: (&Path, Format),
    compress: bool,
    cancellation: &Cancellation,
) -> Result<()> {
    let mut command = qemu_img(["convert", "-f", from.1.name(), "-O", to.1.name()]);
    match (compress, to.1) {
        (false, _) => &mut command,
        (true, Format::Vmdk) => command.args(["-o", "subformat=streamOptimized"]),
        // Clusters are compressed on several threads only if they may be written out of order.
        (true, _) => command.args(["-c", "-W"]),
    };
    command.arg(absolute(from.0)?).arg(absolute(to.0)?);
    run(command, cancellation).map(drop)
}

/// Writes what a qcow2 file holds into its backing file.
pub fn commit(image: &Path, cancellation: &Cancellation) -> Result<()> {
    let mut command = qemu_img(["commit", "-d", "-t", "unsafe", "-f", "qcow2"]);
    command.arg(absolute(image)?);
    run(command, cancellation).map(drop)
}

/// Its first line, such as `qemu-img version 7.2.0`.
pub fn version() -> Result<String> {
    let text = run(qemu_img(["--version"]), &Cancellation::default())?;
    Ok(text.lines().next().unwrap_or_default().to_owned())
}

fn qemu_img<const N: usize>(arguments: [&str; N]) -> Command {
    let mut command = Command::new("qemu-img");
    command.args(arguments);
    command
}

fn run(mut command: Command, cancellation: &Cancellation) -> Result<String> {
    let (mut stdout, mut stderr) = (sys::memory_file()?, sys::memory_file()?);
    command
        .stdin(Stdio::null())
        .stdout(stdout.try_clone()?)
        .stderr(stderr.try_clone()?);
    sys::end_with_this_thread(&mut command);
    let mut child = command.spawn().map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => anyhow!("qemu-img is not installed; {REMEDY}"),
        _ => anyhow!("cannot run qemu-img: {error}"),
    })?;
    let status = loop {
        if cancellation.is_cancelled() {
            child.kill()?;
        }
        match child.try_wait()? {
            Some(status) => break status,
            None => std::thread::sleep(Duration::from_millis(2)),
        }
    };
    cancellation.check()?;
    let said = if status.success() {
        &mut stdout
    } else {
        &mut stderr
    };
    let mut bytes = Vec::new();
    said.rewind()?;
    said.read_to_end(&mut bytes)?;
    let text = String::from_utf8_lossy(&bytes).trim().to_owned();
    match (status.success(), text.is_empty()) {
        (true, _) => Ok(text),
        (false, true) => Err(anyhow!("qemu-img ended with {status}")),
        (false, false) => Err(Complaint(text).into()),
    }
}
