//! A program among the artifacts, and whether it suits a node.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::OnceLock;

use nodebake_core::executable::{HEADER_BYTES, Header};
use nodebake_core::plan::HostFile;
use nodebake_core::platform::Os;

use crate::node::Node;
use crate::release::{Version, version_in_program};

pub struct Program {
    file: HostFile,
    header: Header,
    version: OnceLock<Option<Version>>,
}

impl Program {
    pub fn read(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let mut start = Vec::new();
        (&file).take(HEADER_BYTES).read_to_end(&mut start)?;
        Ok(Self {
            file: HostFile::new(path, &file.metadata()?),
            header: Header::of(&start),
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
