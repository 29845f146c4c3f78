//! MBR and GPT partition tables, for both engines.
//!
//! Only the header types of gptman and mbrman are used. Their types for whole tables panic on some
//! damaged tables, and gptman silently falls back to the backup of a damaged GPT.

use std::io;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use gptman::{GPTHeader, GPTPartitionEntry};
use mbrman::{CHS, MBRHeader};
use nodebake_core::error::refuse;

use super::window::{Cursor, Window};
use super::working::View;

const SECTOR: u64 = 512;
/// The type of the MBR entry that covers a GPT disk.
const PROTECTIVE: u8 = 0xee;
const MAX_LOGICAL: usize = 256;
/// gptman panics on entries of another size.
const GPT_ENTRY: u32 = 128;
const MAX_GPT_ENTRIES: u32 = 8192;
/// Partitions are made to end on a multiple of this.
const ALIGNMENT: u64 = 1 << 20;

#[derive(Clone, Debug, PartialEq)]
pub struct Partition {
    pub number: u32,
    pub range: Range<u64>,
    /// What blkid calls `PARTUUID`, without its dashes.
    pub uuid: String,
    pub label: String,
    /// The partition's own entry in an MBR, after those that enclose it if it is a logical one.
    mbr_entries: Vec<MbrEntry>,
}

#[derive(Clone, Debug, PartialEq)]
struct MbrEntry {
    /// The offset of the table that holds the entry.
    table: u64,
    slot: usize,
    range: Range<u64>,
}

/// Lists the partitions. The list is empty if the disk has no table, and `None` if its GPT is
/// damaged.
pub fn list(disk: &Window) -> io::Result<Option<Vec<Partition>>> {
    let Some(mbr) = mbr_at(disk, 0)? else {
        return Ok(Some(Vec::new()));
    };
    if mbr.iter().any(|(_, entry)| entry.sys == PROTECTIVE) {
        Ok(Gpt::read(disk).map(|gpt| gpt.partitions()))
    } else {
        mbr_partitions(disk, &mbr).map(Some)
    }
}

/// Whether the disk has an EFI partition, and none for GRUB under a BIOS.
pub fn needs_uefi(disk: &View) -> bool {
    firmware(disk) == Firmware::Uefi
}

/// The firmware that can start a disk.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Firmware {
    Bios,
    Uefi,
    Both,
}

/// Judges by the disk's partitions: one for EFI, and one for GRUB under a BIOS.
pub fn firmware(disk: &View) -> Firmware {
    const EFI: [u8; 16] = 0x2873_2ac1_1ff8_d211_ba4b_00a0_c93e_c93b_u128.to_be_bytes();
    let entries = Gpt::read(&disk.window()).map_or(Vec::new(), |gpt| gpt.entries);
    let has = |kind| {
        entries
            .iter()
            .any(|entry| entry.partition_type_guid == kind)
    };
    // The type GUID of GRUB's BIOS boot partition spells this text.
    match (has(EFI), has(*b"Hah!IdontNeedEFI")) {
        (false, _) => Firmware::Bios,
        (true, false) => Firmware::Uefi,
        (true, true) => Firmware::Both,
    }
}

pub fn last(disk: &Window) -> Result<Partition> {
    let all = list(disk)?.context("the disk has a damaged GPT")?;
    let last = all.into_iter().max_by_key(|partition| partition.range.end);
    last.context("the disk has no partitions")
}

/// Moves the end of the last partition to that of the disk, and returns where that is. Its number,
/// type and IDs stay as they are, and so does the boot code.
pub fn extend(disk: &Window, partition: &Partition) -> Result<u64> {
    if partition.mbr_entries.is_empty() {
        let gpt = Gpt::read(disk).context("the disk has a damaged GPT")?;
        return gpt.extend(disk, partition);
    }
    if disk.size() / SECTOR > u32::MAX.into() {
        refuse!(
            "the base has an MBR partition table, which is limited to disks smaller than 2T; give a smaller --size"
        );
    }
    for MbrEntry { table, slot, range } in &partition.mbr_entries {
        let mut mbr = mbr_at(disk, *table)?.context("the MBR is damaged")?;
        // The highest cylinder, head and sector tell readers to use the count of sectors.
        mbr[*slot].last_chs = CHS::new(1023, 254, 63);
        mbr[*slot].sectors = (disk.size().saturating_sub(range.start) / SECTOR) as u32;
        mbr.write_into(&mut Cursor::new(&disk.moved_to(*table..disk.size()), 0))?;
    }
    Ok(disk.size())
}

/// Returns `None` if the sector is no partition table. The tables of logical partitions have the
/// same form.
fn mbr_at(disk: &Window, offset: u64) -> io::Result<Option<MBRHeader>> {
    let sector = disk.fields(offset, SECTOR)?.0;
    Ok(MBRHeader::read_from(&mut io::Cursor::new(sector)).ok())
}

fn mbr_partitions(disk: &Window, mbr: &MBRHeader) -> io::Result<Vec<Partition>> {
    // An entry counts its sectors from `origin`.
    let entry = |header: &MBRHeader, table, slot: usize, origin: u64| {
        let start = origin + u64::from(header[slot].starting_lba) * SECTOR;
        let range = start..start + u64::from(header[slot].sectors) * SECTOR;
        Some(MbrEntry { table, slot, range }).filter(|entry| !entry.range.is_empty())
    };
    let partition = |number: usize, own: MbrEntry, enclosing: &[MbrEntry]| Partition {
        number: number as u32,
        range: own.range.clone(),
        uuid: format!("{:08x}{number:02x}", u32::from_le_bytes(mbr.disk_signature)),
        label: String::new(),
        mbr_entries: [enclosing, &[own]].concat(),
    };
    let mut primary = Vec::new();
    let mut logical = Vec::new();
    for outer in (1..=4).filter_map(|slot| entry(mbr, 0, slot, 0)) {
        let mut link = mbr[outer.slot].is_extended().then(|| outer.clone());
        let before = logical.len();
        for _ in 0..MAX_LOGICAL {
            let Some(this) = link else { break };
            let table = this.range.start;
            let Some(header) = mbr_at(disk, table)? else {
                break;
            };
            if let Some(own) = entry(&header, table, 1, table) {
                logical.push(partition(5 + logical.len(), own, &[outer.clone(), this]));
            }
            link = entry(&header, table, 2, outer.range.start);
        }
        // An extended partition that is empty still stands in the way of one that grows.
        if logical.len() == before {
            primary.push(partition(outer.slot, outer, &[]));
        }
    }
    Ok([primary, logical].concat())
}

struct Gpt {
    sector: u64,
    header: GPTHeader,
    entries: Vec<GPTPartitionEntry>,
}

impl Gpt {
    fn read(disk: &Window) -> Option<Self> {
        [SECTOR, 4096].into_iter().find_map(|sector| {
            let header = GPTHeader::read_from(&mut Cursor::new(disk, sector)).ok()?;
            let is_sound = header.size_of_partition_entry == GPT_ENTRY
                && header.number_of_partition_entries <= MAX_GPT_ENTRIES
                && header.partition_entry_lba < disk.size() / sector;
            let entries =
                is_sound.then(|| header.read_partitions(&mut Cursor::new(disk, 0), sector));
            Some(Self {
                sector,
                entries: entries?.ok()?,
                header,
            })
        })
    }

    fn partitions(&self) -> Vec<Partition> {
        let offset = |sector: u64| sector.saturating_mul(self.sector);
        let used = (1..)
            .zip(&self.entries)
            .filter(|(_, entry)| entry.is_used());
        used.map(|(number, entry)| {
            // The first three fields of a GUID are stored with their lowest byte first.
            let [a, b, c, d, e, f, g, h, rest @ ..] = entry.unique_partition_guid;
            Partition {
                number,
                range: offset(entry.starting_lba)..offset(entry.ending_lba.saturating_add(1)),
                uuid: hex::encode([[d, c, b, a, f, e, h, g], rest].concat()),
                label: entry.partition_name.to_string(),
                mbr_entries: Vec::new(),
            }
        })
        .collect()
    }

    fn extend(mut self, disk: &Window, partition: &Partition) -> Result<u64> {
        let sector = self.sector;
        let mut header = self.header;
        let last = disk.size() / sector - 1;
        let length = u64::from(header.number_of_partition_entries * GPT_ENTRY);
        let spare_entries = last.saturating_sub(length.div_ceil(sector));
        let limit = spare_entries * sector;
        ensure!(
            partition.range.end <= limit,
            "the disk has no room for the backup GPT after its last partition"
        );
        let end = (limit - limit % ALIGNMENT).max(partition.range.end);
        if (partition.range.end / sector..last).contains(&header.backup_lba) {
            disk.zero(header.backup_lba * sector..(header.backup_lba + 1) * sector)?;
        }
        self.entries[partition.number as usize - 1].ending_lba = end / sector - 1;
        header.last_usable_lba = spare_entries - 1;
        // The primary header is written first, and then the backup.
        for places in [
            (1, last, header.partition_entry_lba),
            (last, 1, spare_entries),
        ] {
            (
                header.primary_lba,
                header.backup_lba,
                header.partition_entry_lba,
            ) = places;
            header.write_into(&mut Cursor::new(disk, 0), sector, &self.entries)?;
        }
        // A hybrid MBR has entries of its own, and is left as it is.
        if let Some(mut mbr) = mbr_at(disk, 0)?
            && mbr
                .iter()
                .map(|(_, entry)| entry.sys)
                .eq([PROTECTIVE, 0, 0, 0])
        {
            mbr.partition_1.sectors = last.try_into().unwrap_or(u32::MAX);
            mbr.write_into(&mut Cursor::new(disk, 0))?;
        }
        Ok(end)
    }
}
