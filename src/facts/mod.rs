//! What steps need to know about a base image.

pub mod linux;
pub mod packages;
#[cfg(test)]
mod tests;

use anyhow::Result;

use crate::error::refuse;
use crate::platform::{Arch, InitSystem, NetworkManager, Os, OsFamily};
use crate::record::Record;
use crate::rootfs::{Kind, ReadFs};

/// Enough for the record of a million files.
const MAX_RECORD_MIB: u64 = 256;

/// How much is known of a node's base.
#[derive(Clone, Copy)]
pub enum BaseFacts<'a> {
    /// There is none, as for an overlay, so the spec and the defaults settle everything.
    NoBase,
    /// There will be one, so nothing may be demanded that it could bring.
    Unknown,
    Known(&'a Facts),
}

/// What was found in a base. `None` and empty mean that it has none, or does not tell.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Facts {
    pub os: Os,
    pub arch: Option<Arch>,
    pub os_family: Option<OsFamily>,
    pub init_system: Option<InitSystem>,
    pub network_manager: Option<NetworkManager>,
    /// systemd-resolved is installed, enabled and not masked.
    pub systemd_resolved: bool,
    /// The items of the base's own `net.ipv4.ip_local_reserved_ports`, such as `10250` or `8000-8010`.
    pub reserved_ports: Vec<String>,
    /// The directory that already holds CNI plugins.
    pub cni_bin_dir: Option<String>,
    /// Which of `containerd`, `crio` and `dockerd` are installed.
    pub runtime_programs: Vec<String>,
    pub windows_build: Option<u32>,
    /// What an earlier bake put there.
    pub record: Option<Record>,
}

impl Facts {
    pub fn has_program(&self, name: &str) -> bool {
        self.runtime_programs.iter().any(|it| it == name)
    }
}

impl<'a> BaseFacts<'a> {
    pub fn known(self) -> Option<&'a Facts> {
        match self {
            Self::Known(facts) => Some(facts),
            Self::NoBase | Self::Unknown => None,
        }
    }

    /// Whether the node surely gets no such thing from a base.
    pub fn lacks(self, has: impl FnOnce(&Facts) -> bool) -> bool {
        match self {
            Self::NoBase => true,
            Self::Unknown => false,
            Self::Known(facts) => !has(facts),
        }
    }
}

/// `None` in an image that nodebake did not bake, or baked before it kept records.
pub fn record(fs: &dyn ReadFs, os: Os) -> Result<Option<Record>> {
    let path = Record::path(os);
    let Some((real, stat)) = fs.find(path)?.filter(|(_, it)| it.kind == Kind::File) else {
        return Ok(None);
    };
    if stat.size > MAX_RECORD_MIB << 20 {
        refuse!("{path} in the image is larger than the limit of {MAX_RECORD_MIB} MiB; remove it");
    }
    let mut bytes = Vec::new();
    fs.copy_out(&real, &mut bytes)?;
    Record::parse(&bytes, path).map(Some)
}

/// Where nodebake writes its sysctls. It sorts last, and is not part of the base's own settings.
pub const SYSCTL_FILE: &str = "/etc/sysctl.d/zz-nodebake.conf";
