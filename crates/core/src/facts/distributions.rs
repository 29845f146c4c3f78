//! What differs between Linux distributions, as one table.

use std::ops::RangeInclusive;

use anyhow::Result;

use super::modules_package::ModulesPackage;
use super::os_release::OsRelease;

use crate::platform::OsFamily;
use crate::rootfs::ReadFs;

/// Those releases of a distribution, and of its rebuilds, that nodebake treats alike.
#[derive(Debug, PartialEq, Eq)]
pub struct Distribution {
    /// The name in messages and in the manual.
    pub name: &'static str,
    /// The words of os-release's `ID` and `ID_LIKE` that stand for it.
    ids: &'static [&'static str],
    /// The values of `PLATFORM_ID`, which a rebuild keeps whatever it calls itself.
    platforms: &'static [&'static str],
    /// The first numbers of `VERSION_ID`.
    releases: RangeInclusive<u64>,
    /// A file that tells it from the distribution whose os-release it has.
    marker: Option<&'static str>,
    pub family: OsFamily,
    /// Whether it boots with cgroup v1 unless a kernel argument says otherwise.
    pub boots_with_cgroup_v1: bool,
    /// The packages that differ from its family's, by the program that they hold or by
    /// [`CNI_PLUGINS`]. `None` means that its repositories have no such package.
    packages: &'static [(&'static str, Option<&'static str>)],
    /// The package with the modules that a kernel's own package leaves out, for each kind of
    /// kernel. The first pair whose text is in the kernel's release counts.
    modules_packages: &'static [(&'static str, Option<&'static str>)],
    /// The package with the firmware of network cards and disk controllers, if the default
    /// repositories have one.
    pub firmware_package: Option<&'static str>,
    /// What `$releasever` is if no installed package says. apt has no such variable.
    pub releasever: Releasever,
    /// The firewall that its installer or its images bring, whether or not it is enabled.
    pub firewall: Option<Firewall>,
    /// Whether a release is named by all of `VERSION_ID`, as 24.04 is, or by its first number.
    has_dotted_releases: bool,
    pub vmware_guest: VmwareGuest,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Releasever {
    /// The first number of `VERSION_ID`.
    Major,
    /// The version of the package `system-release`, which names a snapshot of the repositories.
    Snapshot,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
pub enum Firewall {
    #[display("firewalld")]
    Firewalld,
    #[display("ufw")]
    Ufw,
}

/// How an OVF descriptor names a system. Virtual hardware version 15 knows all that are used here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VmwareGuest {
    pub cim_id: u32,
    pub on_amd64: &'static str,
    pub on_arm64: &'static str,
}

impl VmwareGuest {
    pub const OTHER_LINUX: Self = Self {
        cim_id: 100,
        on_amd64: "other4xLinux64Guest",
        on_arm64: "arm-other5xlinux-64",
    };
}

/// The key of the CNI plugins in [`Distribution::packages`].
pub const CNI_PLUGINS: &str = "the CNI plugins";
pub const AZURE_AGENT: &str = "waagent";
pub const GOOGLE_AGENT: &str = "google_guest_agent";
const LATER: u64 = u64::MAX;

const DEBIAN: Distribution = Distribution {
    name: "Debian 11 and later",
    ids: &["debian", "raspbian"],
    platforms: &[],
    releases: 11..=LATER,
    marker: None,
    family: OsFamily::Debian,
    boots_with_cgroup_v1: false,
    packages: &[],
    modules_packages: &[],
    firmware_package: None,
    releasever: Releasever::Major,
    firewall: None,
    has_dotted_releases: false,
    vmware_guest: VmwareGuest {
        cim_id: 96,
        on_amd64: "debian10_64Guest",
        on_arm64: "arm-debian12-64",
    },
};

const UBUNTU: Distribution = Distribution {
    name: "Ubuntu 21 to 24",
    ids: &["ubuntu"],
    releases: 21..=24,
    packages: &[(AZURE_AGENT, Some("walinuxagent"))],
    modules_packages: &[("-kvm", None), ("", Some("linux-modules-extra"))],
    firmware_package: Some("linux-firmware"),
    firewall: Some(Firewall::Ufw),
    has_dotted_releases: true,
    vmware_guest: VmwareGuest {
        cim_id: 94,
        on_amd64: "ubuntu64Guest",
        on_arm64: "arm-ubuntu-64",
    },
    ..DEBIAN
};

const ENTERPRISE_LINUX: Distribution = Distribution {
    name: "Enterprise Linux 9",
    ids: &["rhel", "centos", "rocky", "almalinux", "ol"],
    platforms: &["platform:el9"],
    releases: 9..=9,
    marker: None,
    family: OsFamily::Redhat,
    boots_with_cgroup_v1: false,
    packages: &[(GOOGLE_AGENT, None)],
    modules_packages: &[
        ("uek.", Some("kernel-uek-modules-extra")),
        ("+64k", Some("kernel-64k-modules-extra")),
        ("+rt", Some("kernel-rt-modules-extra")),
        ("", Some("kernel-modules-extra")),
    ],
    firmware_package: Some("linux-firmware"),
    releasever: Releasever::Major,
    firewall: Some(Firewall::Firewalld),
    has_dotted_releases: false,
    vmware_guest: VmwareGuest {
        cim_id: 80,
        on_amd64: "rhel8_64Guest",
        on_arm64: "arm-rhel9-64",
    },
};

const AMAZON_LINUX: Distribution = Distribution {
    name: "Amazon Linux 2023",
    ids: &["amzn"],
    platforms: &["platform:al2023"],
    releases: 2022..=LATER,
    packages: &[
        ("containerd", Some("containerd")),
        ("dockerd", Some("docker")),
        (CNI_PLUGINS, None),
        (AZURE_AGENT, None),
        (GOOGLE_AGENT, None),
    ],
    modules_packages: &[
        ("6.12.", Some("kernel6.12-modules-extra")),
        ("", Some("kernel-modules-extra")),
    ],
    firmware_package: None,
    releasever: Releasever::Snapshot,
    firewall: None,
    vmware_guest: VmwareGuest::OTHER_LINUX,
    ..ENTERPRISE_LINUX
};

/// The first row that fits a system counts, so a row with a `marker` stands before its parent's.
pub static DISTRIBUTIONS: &[Distribution] = &[
    Distribution {
        name: "Raspberry Pi OS",
        marker: Some("/etc/rpi-issue"),
        ..DEBIAN
    },
    Distribution {
        name: "Debian 8 to 10",
        releases: 8..=10,
        boots_with_cgroup_v1: true,
        ..DEBIAN
    },
    DEBIAN,
    Distribution {
        name: "Ubuntu 16 to 20",
        releases: 16..=20,
        boots_with_cgroup_v1: true,
        ..UBUNTU
    },
    UBUNTU,
    Distribution {
        name: "Ubuntu 25 and later",
        releases: 25..=LATER,
        modules_packages: &[],
        ..UBUNTU
    },
    Distribution {
        name: "Enterprise Linux 7 and 8",
        platforms: &["platform:el8", "platform:al8"],
        releases: 7..=8,
        boots_with_cgroup_v1: true,
        ..ENTERPRISE_LINUX
    },
    ENTERPRISE_LINUX,
    Distribution {
        name: "Enterprise Linux 10",
        platforms: &["platform:el10"],
        releases: 10..=LATER,
        packages: &[(CNI_PLUGINS, None), (GOOGLE_AGENT, None)],
        ..ENTERPRISE_LINUX
    },
    Distribution {
        name: "Fedora",
        ids: &["fedora"],
        platforms: &[],
        releases: 31..=LATER,
        packages: &[
            ("containerd", Some("containerd")),
            ("dockerd", Some("moby-engine")),
        ],
        vmware_guest: VmwareGuest::OTHER_LINUX,
        ..ENTERPRISE_LINUX
    },
    Distribution {
        name: "Amazon Linux 2",
        platforms: &[],
        releases: 2..=2,
        boots_with_cgroup_v1: true,
        modules_packages: &[],
        releasever: Releasever::Major,
        ..AMAZON_LINUX
    },
    AMAZON_LINUX,
];

/// What image-builder calls a distribution.
struct ImageBuilderName {
    /// The `ID` of os-release.
    id: &'static str,
    /// The start of its `build_name`, which is also its `distro_name`.
    name: &'static str,
    /// The `distribution` tag of its AMIs.
    title: &'static str,
}

/// For any other `ID`, both the name and the title are the `ID` itself.
#[rustfmt::skip]
const IMAGE_BUILDER_NAMES: [ImageBuilderName; 4] = [
    ImageBuilderName { id: "amzn", name: "amazon", title: "Amazon Linux" },
    ImageBuilderName { id: "ol", name: "oracle-linux", title: "Oracle Linux" },
    ImageBuilderName { id: "rocky", name: "rockylinux", title: "rockylinux" },
    ImageBuilderName { id: "ubuntu", name: "ubuntu", title: "Ubuntu" },
];

/// A system as image-builder names it in images and their tags.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ImageLabel {
    /// The `ID` of os-release, which OpenStack's `os_distro` takes.
    pub id: String,
    /// The distribution in an image's name, such as `rockylinux` or `amazon`.
    pub name: String,
    /// The distribution in an AMI's tag, such as `Amazon Linux`.
    pub title: String,
    /// The release without any point release, such as `9`, `2023` or `24.04`.
    pub version: String,
}

impl Distribution {
    /// Finds the system's row by its own `ID`, then by `PLATFORM_ID`, and then by `ID_LIKE`.
    pub fn of(fs: &dyn ReadFs) -> Result<Option<&'static Self>> {
        let release = OsRelease::read(fs)?;
        let mut rows = Vec::new();
        for row in DISTRIBUTIONS {
            if row.marker.map_or(Ok(true), |path| fs.exists(path))? {
                rows.push(row);
            }
        }
        // A rolling release, such as Debian's unstable, has no number.
        let major = release.major().unwrap_or(LATER);
        let by_id = |id: &str| {
            let mut rows = rows.iter().copied();
            rows.find(|row| row.ids.contains(&id) && row.releases.contains(&major))
        };
        let by_platform = |platform: &str| {
            let mut rows = rows.iter().copied();
            rows.find(|row| row.platforms.contains(&platform))
        };
        let row = (release.get("ID").and_then(by_id))
            .or_else(|| release.get("PLATFORM_ID").and_then(by_platform))
            .or_else(|| release.ids().find_map(by_id));
        Ok(row)
    }

    /// The package that holds `thing` here, where `usual` is the one that does in the family.
    pub fn package(&self, thing: &str, usual: Option<&'static str>) -> Option<&'static str> {
        let own = self.packages.iter().find(|(key, _)| *key == thing);
        own.map_or(usual, |(_, package)| *package)
    }

    /// The package with further modules for the kernel whose `uname -r` is `release`.
    pub fn modules_package(&self, release: &str) -> Option<ModulesPackage> {
        let mut kinds = self.modules_packages.iter();
        let (_, stem) = kinds.find(|(mark, _)| release.contains(mark))?;
        Some(ModulesPackage::new((*stem)?, release))
    }

    /// The family of a distribution, by its `ID` or by its name in image-builder.
    pub fn family_of(name: &str) -> Option<OsFamily> {
        let known = IMAGE_BUILDER_NAMES.iter().find(|known| {
            known.name.eq_ignore_ascii_case(name) || known.title.eq_ignore_ascii_case(name)
        });
        let id = known.map_or(name, |known| known.id).to_lowercase();
        let row = DISTRIBUTIONS.iter().find(|row| row.ids.contains(&&*id));
        row.map(|row| row.family)
    }
}

impl ImageLabel {
    /// `id` and `version_id` are those of os-release.
    pub fn new(id: &str, version_id: &str, row: Option<&Distribution>) -> Self {
        let known = IMAGE_BUILDER_NAMES.iter().find(|known| known.id == id);
        let version = match version_id.split_once('.') {
            Some((major, _)) if row.is_some_and(|row| !row.has_dotted_releases) => major,
            _ => version_id,
        };
        Self {
            id: id.to_owned(),
            name: known.map_or(id, |known| known.name).to_owned(),
            title: known.map_or(id, |known| known.title).to_owned(),
            version: version.to_owned(),
        }
    }
}
