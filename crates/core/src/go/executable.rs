//! The sections of a 64-bit ELF or PE program.

use anyhow::Result;

/// Takes an offset and a length, and returns the file's bytes there: fewer only at its end.
pub type ReadAt<'a> = &'a dyn Fn(u64, usize) -> Result<Vec<u8>>;

const HEADER_BYTES: usize = 4096;
/// Real programs have a few dozen sections, so more than these are not read.
const MAX_SECTIONS: u64 = 256;
const MAX_NAME_TABLE_BYTES: u64 = 64 << 10;

/// The start of a little-endian, 64-bit ELF file.
const ELF: &[u8] = b"\x7fELF\x02\x01";
const ELF_SECTION_BYTES: usize = 64;
const PE_SECTION_BYTES: usize = 40;

pub struct Executable<'a> {
    read: ReadAt<'a>,
    sections: Vec<Section>,
}

struct Section {
    name: Vec<u8>,
    /// Where the section is in the running program.
    address: u64,
    /// Where the section is in the file.
    offset: u64,
    size: u64,
}

impl<'a> Executable<'a> {
    /// A file that is not a program, or is damaged, has no sections.
    pub fn open(read: ReadAt<'a>) -> Result<Self> {
        let header = read(0, HEADER_BYTES)?;
        let sections = if header.starts_with(ELF) {
            elf_sections(&header, read)?
        } else if header.starts_with(b"MZ") {
            pe_sections(&header).unwrap_or_default()
        } else {
            Vec::new()
        };
        Ok(Self { read, sections })
    }

    /// Returns the first bytes of the section with this name, or none if there is no such section.
    pub fn start_of(&self, name: &str, most: u64) -> Result<Vec<u8>> {
        let mut sections = self.sections.iter();
        match sections.find(|section| section.name == name.as_bytes()) {
            Some(section) => read_within(self.read, section.offset, section.size.min(most)),
            None => Ok(Vec::new()),
        }
    }

    /// Returns the bytes that the running program has at `address`, as far as the file holds them.
    pub fn at_address(&self, address: u64, length: u64) -> Result<Vec<u8>> {
        let loaded = self.sections.iter().filter(|section| section.address != 0);
        for section in loaded {
            let within = address.wrapping_sub(section.address);
            if within < section.size {
                let offset = section.offset.saturating_add(within);
                return read_within(self.read, offset, length.min(section.size - within));
            }
        }
        Ok(Vec::new())
    }
}

/// Reads a little-endian number of `length` bytes.
pub fn number(bytes: &[u8], at: usize, length: usize) -> Option<u64> {
    let digits = bytes.get(at..)?.get(..length)?.iter().rev();
    Some(digits.fold(0, |value, byte| value << 8 | u64::from(*byte)))
}

/// A damaged header may give an offset that no file can have, which a read would fail on.
fn read_within(read: ReadAt, offset: u64, length: u64) -> Result<Vec<u8>> {
    const BEYOND_ANY_PROGRAM: u64 = 1 << 40;
    if offset > BEYOND_ANY_PROGRAM {
        return Ok(Vec::new());
    }
    read(offset, length.try_into()?)
}

fn elf_sections(header: &[u8], read: ReadAt) -> Result<Vec<Section>> {
    let table_offset = number(header, 0x28, 8).unwrap_or_default();
    let count = number(header, 0x3c, 2).unwrap_or_default();
    let names_index = number(header, 0x3e, 2).unwrap_or_default();
    let table_bytes = count.min(MAX_SECTIONS) * ELF_SECTION_BYTES as u64;
    let table = read_within(read, table_offset, table_bytes)?;
    let entries = table.chunks_exact(ELF_SECTION_BYTES);
    let section = |entry: &[u8], names: &[u8]| {
        let name_offset = usize::try_from(number(entry, 0, 4)?).ok()?;
        Some(Section {
            name: before_nul(names.get(name_offset..).unwrap_or_default()),
            address: number(entry, 16, 8)?,
            offset: number(entry, 24, 8)?,
            size: number(entry, 32, 8)?,
        })
    };
    let names = entries.clone().nth(names_index.try_into()?);
    let Some(names) = names.and_then(|entry| section(entry, &[])) else {
        return Ok(Vec::new());
    };
    let names = read_within(read, names.offset, names.size.min(MAX_NAME_TABLE_BYTES))?;
    Ok(entries.filter_map(|entry| section(entry, &names)).collect())
}

fn pe_sections(header: &[u8]) -> Option<Vec<Section>> {
    /// The signature and the file header come before the optional header.
    const OPTIONAL_HEADER: usize = 24;
    let pe = header.get(usize::try_from(number(header, 0x3c, 4)?).ok()?..)?;
    let count = usize::try_from(number(pe, 6, 2)?).ok()?;
    let optional_bytes = usize::try_from(number(pe, 20, 2)?).ok()?;
    let image_base = number(pe, OPTIONAL_HEADER + 24, 8)?;
    let table = pe.get(OPTIONAL_HEADER + optional_bytes..)?;
    let section = |entry: &[u8]| {
        Some(Section {
            name: before_nul(entry.get(..8)?),
            address: image_base.checked_add(number(entry, 12, 4)?)?,
            size: number(entry, 16, 4)?,
            offset: number(entry, 20, 4)?,
        })
    };
    let entries = table.chunks_exact(PE_SECTION_BYTES).take(count);
    entries.map(section).collect()
}

fn before_nul(bytes: &[u8]) -> Vec<u8> {
    let name = bytes.iter().take_while(|byte| **byte != 0);
    name.copied().collect()
}
