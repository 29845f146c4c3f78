//! MBR and GPT partition tables.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Result, ensure};

use super::unsupported;
use crate::disk::image::Image;

const SECTOR: u64 = 512;
const MBR_ENTRIES: usize = 446;
const MBR_ENTRY: usize = 16;
const PROTECTIVE: u8 = 0xee;
const EXTENDED: [u8; 3] = [0x05, 0x0f, 0x85];
const MAX_LOGICAL: u32 = 256;
const MAX_GPT_BYTES: u64 = 1 << 20;
/// Partitions are made to end on a multiple of this.
const ALIGNMENT: u64 = 1 << 20;

/// A range of the image, which is addressed from its own start and cannot be left.
#[derive(Clone)]
pub struct Window {
    image: Arc<Image>,
    pub range: Range<u64>,
}

impl Window {
    pub fn new(image: &Arc<Image>, range: Range<u64>) -> Self {
        Self {
            image: Arc::clone(image),
            range: range.start.min(image.size())..range.end.min(image.size()),
        }
    }

    pub fn size(&self) -> u64 {
        self.range.end.saturating_sub(self.range.start)
    }

    pub fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let at = self.locate(offset, buffer.len() as u64)?;
        self.image.read_at(buffer, at)
    }

    /// Zeros stand for what lies past the end.
    pub fn record(&self, offset: u64, length: u64) -> io::Result<Record> {
        let mut bytes = vec![0; length.min(self.size().saturating_sub(offset)) as usize];
        self.read_at(&mut bytes, offset.min(self.size()))?;
        bytes.resize(length as usize, 0);
        Ok(Record(bytes))
    }

    pub fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let at = self.locate(offset, bytes.len() as u64)?;
        self.image.write_at(bytes, at)
    }

    /// Writes unless the bytes are there already.
    pub fn update(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let mut old = vec![0; bytes.len()];
        self.read_at(&mut old, offset)?;
        match old == bytes {
            true => Ok(()),
            false => self.write_at(bytes, offset),
        }
    }

    pub fn zero(&self, range: Range<u64>) -> io::Result<()> {
        let length = range.end.saturating_sub(range.start);
        let at = self.locate(range.start, length)?;
        self.image.zero(at..at + length)
    }

    fn locate(&self, offset: u64, length: u64) -> io::Result<u64> {
        match offset.checked_add(length) {
            Some(end) if end <= self.size() => Ok(self.range.start + offset),
            _ => Err(io::Error::other("it points past the end of its partition")),
        }
    }
}

/// Bytes of the disk, with little-endian fields. What lies outside them reads as nothing.
#[derive(Clone)]
pub struct Record(Vec<u8>);

impl Record {
    pub fn bytes(&self, at: usize, length: usize) -> &[u8] {
        self.0.get(at..at + length).unwrap_or_default()
    }

    pub fn has(&self, at: usize, magic: &[u8]) -> bool {
        self.bytes(at, magic.len()) == magic
    }

    pub fn number(&self, at: usize, length: usize) -> u64 {
        let bytes = self.bytes(at, length).iter().rev();
        bytes.fold(0, |number, byte| number << 8 | u64::from(*byte))
    }

    fn set(&mut self, at: usize, length: usize, number: u64) {
        let field = self.0.iter_mut().skip(at).take(length);
        field
            .zip(number.to_le_bytes())
            .for_each(|(to, byte)| *to = byte);
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Partition {
    pub number: u32,
    pub range: Range<u64>,
    /// What blkid calls `PARTUUID`, without its dashes.
    pub uuid: String,
    pub label: String,
}

/// Empty if the disk has no table.
pub fn list(disk: &Window, name: &str) -> Result<Vec<Partition>> {
    match Gpt::read(disk, name)? {
        Some(gpt) => Ok(gpt.partitions()),
        None => Ok(mbr_partitions(disk)?),
    }
}

/// Moves the end of the last partition to that of the disk, and returns where that is.
pub fn extend(disk: &Window, partition: &Partition, name: &str) -> Result<u64> {
    if let Some(gpt) = Gpt::read(disk, name)? {
        return gpt.extend(disk, partition);
    }
    if partition.number > 4 {
        return Err(unsupported(name, "has its root on a logical partition"));
    }
    let sectors = (disk.size() - partition.range.start) / SECTOR;
    if sectors > u32::MAX.into() {
        return Err(unsupported(name, "has an MBR, which ends at 2 TiB"));
    }
    let mut mbr = disk.record(0, SECTOR)?;
    let entry = MBR_ENTRIES + (partition.number as usize - 1) * MBR_ENTRY;
    // The last cylinder, head and sector, which say "use the count".
    mbr.set(entry + 5, 3, 0xff_fffe);
    mbr.set(entry + 12, 4, sectors);
    disk.write_at(&mbr.0, 0)?;
    Ok(disk.size())
}

/// The type and the sectors of each of the four entries. Those of a boot sector that is no
/// partition table are all empty.
fn mbr_entries(record: &Record) -> [(u8, Range<u64>); 4] {
    let starts = [0, 1, 2, 3].map(|index| MBR_ENTRIES + index * MBR_ENTRY);
    let is_table =
        record.has(510, b"\x55\xaa") && starts.iter().all(|at| record.number(*at, 1) & 0x7f == 0);
    starts.map(|at| {
        let first = record.number(at + 8, 4);
        match is_table {
            true => (
                record.number(at + 4, 1) as u8,
                first..first + record.number(at + 12, 4),
            ),
            false => (0, 0..0),
        }
    })
}

fn mbr_partitions(disk: &Window) -> io::Result<Vec<Partition>> {
    let mbr = disk.record(0, SECTOR)?;
    let mut partitions = Vec::new();
    let mut add = |number: u32, from: u64, sectors: Range<u64>| {
        partitions.extend((!sectors.is_empty()).then(|| Partition {
            number,
            range: (from + sectors.start) * SECTOR..(from + sectors.end) * SECTOR,
            uuid: format!("{:08x}{number:02x}", mbr.number(440, 4)),
            label: String::new(),
        }));
    };
    for (number, (kind, sectors)) in (1..).zip(mbr_entries(&mbr)) {
        if !EXTENDED.contains(&kind) {
            add(number, 0, sectors);
            continue;
        }
        let mut link = sectors.start;
        for number in 5..5 + MAX_LOGICAL {
            let [(_, own), (_, next), ..] = mbr_entries(&disk.record(link * SECTOR, SECTOR)?);
            add(number, link, own);
            if next.is_empty() {
                break;
            }
            link = sectors.start + next.start;
        }
    }
    Ok(partitions)
}

/// The fields are those of the UEFI specification, section 5.3.
struct Gpt {
    sector: u64,
    header: Record,
    entries: Record,
}

impl Gpt {
    const HEADER_SIZE: usize = 12;
    const HEADER_SUM: usize = 16;
    const OWN_SECTOR: usize = 24;
    const OTHER_SECTOR: usize = 32;
    const LAST_USABLE: usize = 48;
    const ENTRIES_SECTOR: usize = 72;
    const ENTRY_COUNT: usize = 80;
    const ENTRY_SIZE: usize = 84;
    const ENTRIES_SUM: usize = 88;

    fn read(disk: &Window, name: &str) -> Result<Option<Self>> {
        let mbr = mbr_entries(&disk.record(0, SECTOR)?);
        if !mbr.iter().any(|(kind, _)| *kind == PROTECTIVE) {
            return Ok(None);
        }
        for sector in [SECTOR, 4096] {
            let header = disk.record(sector, sector)?;
            let entry_size = header.number(Self::ENTRY_SIZE, 4);
            let length = header.number(Self::ENTRY_COUNT, 4) * entry_size;
            if !header.has(0, b"EFI PART") || entry_size < 128 || length > MAX_GPT_BYTES {
                continue;
            }
            let at = header
                .number(Self::ENTRIES_SECTOR, 8)
                .saturating_mul(sector);
            let gpt = Self {
                sector,
                entries: disk.record(at, length)?,
                header,
            };
            if gpt.sealed(gpt.header.clone()).0 == gpt.header.0 {
                return Ok(Some(gpt));
            }
        }
        Err(unsupported(name, "has a damaged GPT"))
    }

    /// The header with both of its checksums right.
    fn sealed(&self, mut header: Record) -> Record {
        let sum = |bytes: &[u8]| u64::from(crc32fast::hash(bytes));
        header.set(Self::ENTRIES_SUM, 4, sum(&self.entries.0));
        header.set(Self::HEADER_SUM, 4, 0);
        let own = sum(header.bytes(0, header.number(Self::HEADER_SIZE, 4) as usize));
        header.set(Self::HEADER_SUM, 4, own);
        header
    }

    fn entry_size(&self) -> usize {
        self.header.number(Self::ENTRY_SIZE, 4) as usize
    }

    fn partitions(&self) -> Vec<Partition> {
        let entries = self.entries.0.chunks(self.entry_size());
        let entries = (1..).zip(entries.map(|bytes| Record(bytes.to_vec())));
        let used = entries.filter(|(_, entry)| !entry.has(0, &[0; 16]));
        let offset = |sector: u64| sector.saturating_mul(self.sector);
        used.map(|(number, entry)| {
            let label = (56..128).step_by(2).map(|at| entry.number(at, 2) as u16);
            let label: Vec<_> = label.take_while(|unit| *unit != 0).collect();
            Partition {
                number,
                range: offset(entry.number(32, 8))..offset(entry.number(40, 8).saturating_add(1)),
                uuid: format!(
                    "{:08x}{:04x}{:04x}{}",
                    entry.number(16, 4),
                    entry.number(20, 2),
                    entry.number(22, 2),
                    hex::encode(entry.bytes(24, 8))
                ),
                label: String::from_utf16_lossy(&label),
            }
        })
        .collect()
    }

    fn extend(mut self, disk: &Window, partition: &Partition) -> Result<u64> {
        let sector = self.sector;
        let last = disk.size() / sector - 1;
        let spare_entries = last.saturating_sub((self.entries.0.len() as u64).div_ceil(sector));
        let limit = spare_entries * sector;
        ensure!(partition.range.end <= limit, "the GPT has no room");
        let end = (limit - limit % ALIGNMENT).max(partition.range.end);
        let old_spare = self.header.number(Self::OTHER_SECTOR, 8);
        if (partition.range.end / sector..last).contains(&old_spare) {
            disk.zero(old_spare * sector..(old_spare + 1) * sector)?;
        }
        let entry = (partition.number as usize - 1) * self.entry_size();
        self.entries.set(entry + 40, 8, end / sector - 1);
        let entries = self.header.number(Self::ENTRIES_SECTOR, 8);
        for (own, other, entries) in [(1, last, entries), (last, 1, spare_entries)] {
            let mut header = self.header.clone();
            header.set(Self::OWN_SECTOR, 8, own);
            header.set(Self::OTHER_SECTOR, 8, other);
            header.set(Self::LAST_USABLE, 8, spare_entries - 1);
            header.set(Self::ENTRIES_SECTOR, 8, entries);
            disk.write_at(&self.entries.0, entries.saturating_mul(sector))?;
            disk.write_at(&self.sealed(header).0, own * sector)?;
        }
        let mut mbr = disk.record(0, SECTOR)?;
        // A hybrid MBR has entries of its own, and is left as it is.
        if let [(PROTECTIVE, _), (0, _), (0, _), (0, _)] = mbr_entries(&mbr) {
            mbr.set(MBR_ENTRIES + 12, 4, last.min(u32::MAX.into()));
            disk.write_at(&mbr.0, 0)?;
        }
        Ok(end)
    }
}
