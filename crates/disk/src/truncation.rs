//! Detects a truncated base, such as a broken download leaves. qemu would read zeros in place of
//! the missing part.

use std::path::Path;

use anyhow::{Context, Result};
use nodebake_core::error::bad_input;
use nodebake_core::report::Cancellation;
use serde::Deserialize;

use super::partitions;
use super::qemu_img::{self, Info};
use super::superblock::{self, PartitionKind, Superblock};
use super::window::Window;

/// qemu-img's words for a truncated qcow2, sparse VMDK, VHDX, VMDK stream and compressed cluster.
const COMPLAINTS: [&str; 5] = [
    "exceeding the end of the file",
    "points after EOF",
    "truncated",
    "Invalid footer",
    "error while reading",
];

/// One line of `qemu-img map`.
#[derive(Deserialize)]
struct Extent {
    length: u64,
    /// The position in the backing chain. Zero is the image itself.
    depth: u32,
    /// An unwritten part of a cluster has an offset too, which may lie past the end of a whole file.
    data: bool,
    /// The extent's offset in the file, unless it is compressed or not stored.
    offset: Option<u64>,
}

pub fn refusal(file: &Path, cause: &str) -> anyhow::Error {
    bad_input!(
        "{} is truncated: {cause}; download or build it again",
        file.display()
    )
}

/// Refuses `file` as truncated if qemu-img's error message indicates truncation.
pub fn check_complaint(file: &Path, complaint: &str) -> Result<()> {
    if COMPLAINTS.iter().any(|words| complaint.contains(words)) {
        return Err(refusal(file, "some of its data is missing or unreadable"));
    }
    Ok(())
}

/// Checks that the image's tables point only within its file. Other faults in the tables do not
/// hinder reading. `file` is the image's name in messages.
pub fn check_image(file: &Path, info: &Info, cancellation: &Cancellation) -> Result<()> {
    let run = |command| {
        let arguments = [command, "--output=json", "-f", &info.format];
        qemu_img::run(&arguments, &[&info.filename], cancellation)
    };
    let (Some(cluster), Ok(metadata)) = (info.cluster_size, info.filename.metadata()) else {
        return Ok(());
    };
    run("check")?
        .map(drop)
        .or_else(|said| check_complaint(file, &said))?;
    // `qemu-img check` passes a file that ends within its last cluster.
    if !metadata.len().is_multiple_of(cluster)
        && info.files().iter().all(|part| *part == info.filename)
        && let Ok(json) = run("map")?
    {
        let extents: Vec<Extent> = serde_json::from_str(&json).context("reading qemu-img's map")?;
        let stored = extents
            .iter()
            .filter(|extent| extent.depth == 0 && extent.data);
        let mut ends = stored.filter_map(|extent| extent.offset?.checked_add(extent.length));
        if ends.any(|end| end > metadata.len()) {
            return Err(refusal(file, "its last cluster is incomplete"));
        }
    }
    Ok(())
}

/// Checks that the partitions, or a bare ext filesystem, lie within the disk before it is grown.
pub fn check_disk(file: &Path, disk: &Window) -> Result<()> {
    let partitions = partitions::list(disk)?.unwrap_or_default();
    if let Some(partition) = partitions
        .iter()
        .find(|partition| partition.range.end > disk.size())
    {
        return Err(refusal(
            file,
            &format!(
                "partition {} extends past the end of the disk",
                partition.number
            ),
        ));
    }
    let is_bare = partitions.is_empty() && matches!(superblock::probe(disk)?, PartitionKind::Ext);
    if is_bare && Superblock::read(disk)?.size() > disk.size() {
        return Err(refusal(file, "its filesystem is larger than the disk"));
    }
    Ok(())
}
