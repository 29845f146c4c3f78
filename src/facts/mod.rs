//! What steps need to know about a base image.

pub mod linux;
pub mod packages;
#[cfg(test)]
mod tests;

use crate::platform::{Arch, InitSystem, NetworkManager, Os, OsFamily};

/// `None` and empty mean "not known", which is all of it when there is no base.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Facts {
    pub os: Option<Os>,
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
}

/// Where nodebake writes its sysctls. It sorts last, and is not part of the base's own settings.
pub const SYSCTL_FILE: &str = "/etc/sysctl.d/zz-nodebake.conf";
