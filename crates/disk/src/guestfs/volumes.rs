//! The partitions, logical volumes and filesystems of the image.

use std::collections::HashMap;

use anyhow::{Context, Result};

use super::Appliance;
use super::supervisor::DISK_LABEL;

/// What libguestfs calls the image, whichever name the appliance's kernel gave it.
pub const DISK: &str = "/dev/sda";

#[derive(Clone, Debug, PartialEq)]
pub struct Volume {
    /// The volume's name for calls of libguestfs, such as `/dev/sda1` or `/dev/mapper/vg-root`.
    pub device: String,
    /// The volume's name for [`Appliance::sh`].
    pub node: String,
    /// The type as blkid names it, such as `ext4`, `ntfs`, `BitLocker` or `LVM2_member`. It may be
    /// empty.
    pub kind: String,
    /// The rest of what blkid says: `UUID`, `LABEL`, `PARTUUID`, `PARTLABEL`, `PTTYPE`.
    pub tags: HashMap<String, String>,
}

impl Volume {
    /// Returns the volume's number, if it is a partition.
    pub fn partition(&self) -> Option<u32> {
        self.device.strip_prefix(DISK)?.parse().ok()
    }
}

/// Lists the volumes with one run of blkid. `guestfs_list_filesystems` says less, and takes seconds
/// under emulation.
pub fn list(appliance: &Appliance) -> Result<Vec<Volume>> {
    let script = format!(
        r#"set -- $(lsblk -lnpo NAME /dev/disk/guestfs/{DISK_LABEL}); echo "$1"; blkid -c /dev/null -o export "$@"; test -n "$1""#
    );
    let text = appliance
        .sh(&script)
        .context("looking at the disk's partitions")?;
    let (disk, records) = text.split_once('\n').unwrap_or_default();
    let mut volumes: Vec<Volume> = Vec::new();
    for record in records.split("\n\n") {
        let tags = record.lines().filter_map(|line| line.split_once('='));
        let mut tags: HashMap<_, _> = tags
            .map(|(key, value)| (key.to_owned(), unescape(value)))
            .collect();
        // A logical volume is listed under each of its physical ones.
        let Some(node) = tags
            .remove("DEVNAME")
            .filter(|node| volumes.iter().all(|volume| volume.node != *node))
        else {
            continue;
        };
        volumes.push(Volume {
            device: node.replacen(disk, DISK, 1),
            node,
            kind: tags.remove("TYPE").unwrap_or_default(),
            tags,
        });
    }
    Ok(volumes)
}

/// blkid puts a backslash before what is special to a shell.
fn unescape(value: &str) -> String {
    let parts: Vec<_> = value
        .split(r"\\")
        .map(|part| part.replace('\\', ""))
        .collect();
    parts.join(r"\")
}
