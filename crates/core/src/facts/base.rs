//! What was found in a base, and how much of it is known.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Equipment;
use super::firewall::Firewalls;
use super::packages::Installed;
use super::selinux::Selinux;
use super::units::DropIns;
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
    /// The network manager that the base starts, or else one that it has installed.
    pub network_manager: Option<NetworkManager>,
    pub installed_network_managers: Vec<NetworkManager>,
    pub starts_network_manager_service: bool,
    /// systemd-resolved is installed, enabled and not masked.
    pub systemd_resolved: bool,
    /// The last value that the base's own files give to each sysctl.
    pub sysctls: BTreeMap<String, String>,
    pub drop_ins: DropIns,
    /// The path of the mask of each masked service that a node may depend on, by the unit's name.
    pub masks: BTreeMap<String, String>,
    pub firewalls: Firewalls,
    pub selinux: Selinux,
    pub equipment: Equipment,
    /// The [`rootfs::BOOT_FILES`](crate::rootfs::BOOT_FILES) that give a kernel its arguments in
    /// this base.
    pub boot_files: Vec<&'static str>,
    /// The kernel arguments in those files.
    pub boot_arguments: BTreeSet<String>,
    pub installed: Arc<Installed>,
    /// The text of the files that nodebake replaces, by path. nodebake carries their settings over,
    /// or may need them again.
    pub settings: BTreeMap<String, String>,
    /// The host name on the disk, even if an earlier bake wrote it.
    pub host_name: Option<String>,
    /// An installer's `01-netcfg.yaml` gives an interface a static address.
    pub has_installers_address: bool,
    /// The network profiles that name the MAC address or the host name of the machine that built the base.
    pub profiles_of_one_machine: Vec<String>,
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
            installed_network_managers: Vec::new(),
            starts_network_manager_service: false,
            systemd_resolved: false,
            sysctls: BTreeMap::new(),
            drop_ins: DropIns::default(),
            masks: BTreeMap::new(),
            firewalls: Firewalls::default(),
            selinux: Selinux::default(),
            equipment: Equipment::default(),
            boot_files: Vec::new(),
            boot_arguments: BTreeSet::new(),
            installed: Installed::unlisted(os).into(),
            settings: BTreeMap::new(),
            host_name: None,
            has_installers_address: false,
            profiles_of_one_machine: Vec::new(),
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
