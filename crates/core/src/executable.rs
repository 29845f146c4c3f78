//! Tells from a program's header which platform it runs on.

use crate::platform::{Arch, Os};

/// How much of a file is read to identify it.
pub const HEADER_BYTES: u64 = 4096;

/// The offset of `e_machine` in an ELF header, and its values.
const ELF_MACHINE_OFFSET: usize = 18;
const ELF_AMD64: u16 = 62;
const ELF_ARM64: u16 = 183;

/// The offset at which a Windows program states where its PE header starts.
const PE_POINTER_OFFSET: usize = 0x3c;

/// The offset of `Machine` in a PE header, and its values.
const PE_MACHINE_OFFSET: usize = 4;
const PE_AMD64: u16 = 0x8664;
const PE_ARM64: u16 = 0xaa64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Header {
    /// The architecture is `None` for one that nodebake does not know.
    Native(Os, Option<Arch>),
    Script,
    Unknown,
}

impl Header {
    /// Identifies a file by its first [`HEADER_BYTES`].
    pub fn of(start: &[u8]) -> Self {
        header_of(start).unwrap_or(Self::Unknown)
    }
}

fn header_of(header: &[u8]) -> Option<Header> {
    let u16_at = |offset: usize| Some(u16::from_le_bytes(*header.get(offset..)?.first_chunk()?));
    let arch = |machine, amd64, arm64| {
        [(amd64, Arch::Amd64), (arm64, Arch::Arm64)]
            .into_iter()
            .find(|(id, _)| *id == machine)
            .map(|(_, arch)| arch)
    };
    match header {
        [0x7f, b'E', b'L', b'F', ..] => {
            let machine = u16_at(ELF_MACHINE_OFFSET)?;
            Some(Header::Native(
                Os::Linux,
                arch(machine, ELF_AMD64, ELF_ARM64),
            ))
        }
        [b'M', b'Z', ..] => {
            let pe_header = usize::from(u16_at(PE_POINTER_OFFSET)?);
            let machine = u16_at(pe_header + PE_MACHINE_OFFSET)?;
            Some(Header::Native(
                Os::Windows,
                arch(machine, PE_AMD64, PE_ARM64),
            ))
        }
        [b'#', b'!', ..] => Some(Header::Script),
        _ => None,
    }
}
