//! The facts about the installed system that some output formats record.

use nodebake_core::facts::Facts;
use nodebake_core::facts::distributions::VmwareGuest;
use nodebake_core::platform::{Arch, Os, Provider};

use crate::{Firmware, View, partitions};

pub struct Machine {
    pub os: Os,
    pub arch: Arch,
    /// The `ID` and `VERSION_ID` of `os-release`.
    pub distribution: String,
    pub release: String,
    pub vmware_guest: VmwareGuest,
    /// The Kubernetes version, as in `v1.34.3`.
    pub kubernetes: Option<String>,
    /// The platform that is to import the image.
    pub provider: Option<Provider>,
}

impl Machine {
    pub fn of(facts: &Facts) -> Self {
        let recorded = (facts.record.as_ref()).and_then(|record| record.versions.get("kubernetes"));
        Self {
            os: facts.os,
            arch: facts.arch.unwrap_or(Arch::Amd64),
            distribution: facts.installed.distribution.clone(),
            release: facts.installed.release.clone(),
            vmware_guest: (facts.installed.row)
                .map_or(VmwareGuest::OTHER_LINUX, |row| row.vmware_guest),
            kubernetes: recorded.map(|version| format!("v{version}")),
            provider: (facts.record.as_ref()).and_then(|record| record.node.as_ref()?.provider),
        }
    }

    /// The firmware that can start this machine from `disk`. arm64 machines have no BIOS.
    pub fn firmware(&self, disk: &View) -> Firmware {
        match self.arch {
            Arch::Amd64 => partitions::firmware(disk),
            Arch::Arm64 => Firmware::Uefi,
        }
    }
}
