//! Tells from a program's header which platform it runs on.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crate::plan::HostFile;
use crate::platform::{Arch, Os};

#[derive(Clone)]
pub struct Program {
    file: HostFile,
    format: Format,
}

#[derive(Clone, Debug, PartialEq)]
enum Format {
    /// The architecture is `None` for one that nodebake does not know.
    Native(Os, Option<Arch>),
    Script,
    Unknown,
}

impl Program {
    pub fn read(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let size = file.metadata()?.len();
        let mut header = Vec::new();
        file.take(4096).read_to_end(&mut header)?;
        let format = format(&header).unwrap_or(Format::Unknown);
        Ok(Self {
            file: HostFile {
                path: path.to_owned(),
                size,
            },
            format,
        })
    }

    /// Tells a program from the licence or README beside it.
    pub fn is_program(&self) -> bool {
        self.format != Format::Unknown
    }

    pub fn for_platform(&self, os: Os, arch: Arch) -> Result<HostFile, String> {
        let found = match self.format {
            Format::Native(its_os, its_arch) if (its_os, its_arch) == (os, Some(arch)) => {
                return Ok(self.file.clone());
            }
            Format::Script if os == Os::Linux => return Ok(self.file.clone()),
            Format::Native(os, Some(arch)) => format!("is built for {os}/{arch}"),
            Format::Native(os, None) => format!("is built for {os} on another architecture"),
            Format::Script | Format::Unknown => "is not a program".to_owned(),
        };
        Err(format!(
            "{} {found}, but the node is {os}/{arch}; use that platform's build",
            self.file.path.display()
        ))
    }
}

fn format(header: &[u8]) -> Option<Format> {
    let u16_at = |offset: usize| Some(u16::from_le_bytes(*header.get(offset..)?.first_chunk()?));
    let arch = |machine, amd64, arm64| {
        [(amd64, Arch::Amd64), (arm64, Arch::Arm64)]
            .into_iter()
            .find(|(id, _)| *id == machine)
            .map(|(_, arch)| arch)
    };
    match header {
        [0x7f, b'E', b'L', b'F', ..] => Some(Format::Native(Os::Linux, arch(u16_at(18)?, 62, 183))),
        [b'M', b'Z', ..] => Some(Format::Native(
            Os::Windows,
            arch(u16_at(usize::from(u16_at(0x3c)?) + 4)?, 0x8664, 0xaa64),
        )),
        [b'#', b'!', ..] => Some(Format::Script),
        _ => None,
    }
}
