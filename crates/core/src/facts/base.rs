//! What was found in a base, and how much of it is known.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Equipment;
use super::packages::Installed;
use crate::platform::{Arch, InitSystem, NetworkManager, Os, OsFamily};
use crate::record::Record;

/// How much is known of a node's base.
#[derive(Clone, Copy)]
pub enum BaseFacts<'a> {
    /// There is no base, as for an overlay, so the spec and the defaults decide everything.
    NoBase,
    /// There will be a base, but it has not been read. Nothing that it could provide may be reported as missing.
    Unknown,
    Known(&'a Facts),
}

/// What was found in a base. `None` and empty mean that it has none, or does not tell.
///
/// What an earlier bake wrote does not count, so a baked image gets the same Plan as its base did.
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
    pub equipment: Equipment,
    /// The [`rootfs::BOOT_FILES`](crate::rootfs::BOOT_FILES) that give a kernel its arguments in
    /// this base.
    pub boot_files: Vec<&'static str>,
    pub installed: Arc<Installed>,
    /// The text of the files that nodebake replaces, by path. nodebake carries their settings over,
    /// or may need them again.
    pub settings: BTreeMap<String, String>,
    /// The host name on the disk, even if an earlier bake wrote it.
    pub host_name: Option<String>,
    /// An installer's `01-netcfg.yaml` gives an interface a static address.
    pub has_installers_address: bool,
    /// Whether release 0.1.0, which keeps no record, baked the image.
    pub is_baked_without_record: bool,
    pub windows_build: Option<u32>,
    /// How far Windows Setup has come, as in `IMAGE_STATE_COMPLETE`.
    pub windows_image_state: Option<String>,
    /// The record of an earlier bake, if the base has one.
    pub record: Option<Record>,
}

impl Facts {
    pub fn empty(os: Os) -> Self {
        Self {
            os,
            arch: None,
            os_family: None,
            init_system: None,
            network_manager: None,
            systemd_resolved: false,
            reserved_ports: Vec::new(),
            equipment: Equipment::default(),
            boot_files: Vec::new(),
            installed: Installed::unlisted(os).into(),
            settings: BTreeMap::new(),
            host_name: None,
            has_installers_address: false,
            is_baked_without_record: false,
            windows_build: None,
            windows_image_state: None,
            record: None,
        }
    }

    pub fn has_program(&self, name: &str) -> bool {
        self.equipment.has(name)
    }
}

impl<'a> BaseFacts<'a> {
    pub fn known(self) -> Option<&'a Facts> {
        match self {
            Self::Known(facts) => Some(facts),
            Self::NoBase | Self::Unknown => None,
        }
    }

    /// Whether the node is certain not to get something from a base. `has` tests the facts for it.
    pub fn lacks(self, has: impl FnOnce(&Facts) -> bool) -> bool {
        match self {
            Self::NoBase => true,
            Self::Unknown => false,
            Self::Known(facts) => !has(facts),
        }
    }
}
