//! Tells from a program's header which platform it runs on.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::OnceLock;

use nodebake_core::plan::HostFile;
use nodebake_core::platform::{Arch, Os};

use crate::node::Node;
use crate::release::{Version, version_in_program};

/// How much of a file is read to identify it.
const HEADER_BYTES: u64 = 4096;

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

pub struct Program {
    file: HostFile,
    header: Header,
    version: OnceLock<Option<Version>>,
}

#[derive(Clone, Debug, PartialEq)]
enum Header {
    /// The architecture is `None` for one that nodebake does not know.
    Native(Os, Option<Arch>),
    Script,
    Unknown,
}

impl Program {
    pub fn read(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let mut start = Vec::new();
        (&file).take(HEADER_BYTES).read_to_end(&mut start)?;
        Ok(Self {
            file: HostFile::new(path, &file.metadata()?),
            header: header_of(&start).unwrap_or(Header::Unknown),
            version: OnceLock::new(),
        })
    }

    /// Tells a program from the licence or README beside it.
    pub fn is_program(&self) -> bool {
        self.header != Header::Unknown
    }

    /// Returns the version of a Kubernetes program, or `None` if the file does not state it.
    pub fn version(&self) -> Option<&Version> {
        let find = || {
            let file = self.file.open()?;
            version_in_program(self.file.size, |offset, length| {
                let mut piece = vec![0; length.min((self.file.size - offset).try_into()?)];
                file.read_exact_at(&mut piece, offset)?;
                Ok(piece)
            })
        };
        self.version.get_or_init(|| find().ok().flatten()).as_ref()
    }

    pub fn for_node(&self, node: &Node) -> Result<HostFile, String> {
        let os = node.spec.os;
        let arch = node.arch;
        let found = match self.header {
            Header::Native(its_os, Some(its_arch))
                if its_os == os && node.settled_arch().is_none_or(|arch| arch == its_arch) =>
            {
                return Ok(self.file.clone());
            }
            Header::Script if os == Os::Linux => return Ok(self.file.clone()),
            Header::Native(os, Some(arch)) => format!("is built for {os}/{arch}"),
            Header::Native(os, None) => format!("is built for {os} on another architecture"),
            Header::Script | Header::Unknown => "is not a program".to_owned(),
        };
        let is_assumed = node.spec.arch.is_none() && node.base.known().is_none();
        let other_remedy = match self.header {
            Header::Native(its_os, Some(_)) if its_os == os && is_assumed => ", or set `arch`",
            _ => "",
        };
        Err(format!(
            "{} {found}, but the node is {os}/{arch}; use that platform's build{other_remedy}",
            self.file.path.display()
        ))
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
