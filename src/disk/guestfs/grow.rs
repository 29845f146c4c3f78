//! Gives the end of an enlarged disk to the root filesystem. All of it is done while mounted.

use anyhow::{Context, Result};
use serde::Deserialize;

use super::appliance::{SYSROOT, quote};
use super::machine::DISK_LABEL;
use super::{Appliance, Volume};
use crate::error::refuse;

const EXTENDED: [&str; 3] = ["5", "f", "85"];

#[derive(Deserialize)]
struct Dump {
    partitiontable: Table,
}

#[derive(Deserialize)]
struct Table {
    label: String,
    device: String,
    partitions: Vec<Partition>,
}

#[derive(Deserialize)]
struct Partition {
    node: String,
    start: u64,
    #[serde(rename = "type")]
    kind: String,
}

pub fn root(appliance: &Appliance, root: &Volume, volumes: &[Volume]) -> Result<()> {
    let node = quote(&root.node);
    let filesystem = match root.kind.as_str() {
        "ext2" | "ext3" | "ext4" => format!("resize2fs {node}"),
        "xfs" => format!("xfs_growfs {SYSROOT}"),
        "btrfs" => format!("btrfs filesystem resize max {SYSROOT}"),
        other => refuse!("--size cannot grow the base's root, which is {other}; leave --size out"),
    };
    if root.node.starts_with("/dev/mapper/") {
        let below = appliance.sh(&format!("lsblk --inverse -lnpo NAME {node}"))?;
        let physical = volumes.iter().filter(|it| it.kind == "LVM2_member");
        let physical: Vec<_> = physical
            .filter(|it| below.lines().any(|name| name == it.node))
            .collect();
        let last = quote(&partition(appliance, &physical)?.node);
        appliance
            .sh(&format!(
                "lvm pvresize {last} && lvm lvextend -l +100%FREE {node}"
            ))
            .context("growing the root's logical volume")?;
    } else {
        partition(appliance, &[root])?;
    }
    appliance
        .sh(&filesystem)
        .context("growing the root filesystem")
        .map(drop)
}

/// Grows the one of `candidates` that lies last on the disk, and returns it. Its number, type and
/// IDs stay as they are, and so does the boot code.
pub fn partition<'a>(appliance: &Appliance, candidates: &[&'a Volume]) -> Result<&'a Volume> {
    if let Some(whole_disk) = candidates
        .iter()
        .find(|it| it.device == super::volumes::DISK)
    {
        return Ok(whole_disk);
    }
    let json = appliance.sh(&format!(
        "sfdisk --json $(readlink -f /dev/disk/guestfs/{DISK_LABEL})"
    ))?;
    // Remarks about the table, such as that the disk has grown, may come before and after.
    let json = json
        .find('{')
        .and_then(|start| json.get(start..))
        .unwrap_or_default();
    let dump = Dump::deserialize(&mut serde_json::Deserializer::from_str(json));
    let table = dump.context("reading the partition table")?.partitiontable;
    let last = table
        .partitions
        .iter()
        .max_by_key(|it| it.start)
        .context("the disk has no partitions")?;
    let number =
        |partition: &Partition| partition.node.trim_start_matches(&table.device).to_owned();
    let Some(volume) = candidates.iter().find(|it| it.node == last.node) else {
        refuse!(
            "--size cannot grow the base's root, as partition {} lies after it; use a base whose root is last, or leave --size out",
            number(last)
        );
    };
    let disk = quote(&table.device);
    let is_mbr = table.label == "dos";
    if is_mbr
        && appliance
            .sh(&format!("blockdev --getsz {disk}"))?
            .trim()
            .parse::<u32>()
            .is_err()
    {
        refuse!("the base has an MBR partition table, which ends below 2T; give a smaller --size");
    }
    let is_logical = is_mbr && volume.partition().is_some_and(|number| number > 4);
    let outer = table
        .partitions
        .iter()
        .filter(|it| is_logical && EXTENDED.contains(&it.kind.as_str()));
    let sfdisk = "sfdisk --quiet --no-reread --no-tell-kernel --wipe never --wipe-partitions never";
    let mut commands = Vec::new();
    if table.label == "gpt" {
        commands.push(format!("{sfdisk} --relocate gpt-bak-std {disk}"));
    }
    commands.extend(
        outer
            .chain([last])
            .map(|it| format!("echo ,+ | {sfdisk} -N {} {disk}", number(it))),
    );
    commands.push(format!(
        "partx --update --nr {} {disk} && udevadm settle",
        number(last)
    ));
    appliance
        .sh(&commands.join(" && "))
        .context("growing the root's partition")?;
    Ok(volume)
}
