//! Reads the facts of a Linux root filesystem.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;

use super::distributions::Distribution;
use super::equipment::PROGRAM_DIRS;
use super::firewall::Firewalls;
use super::os_release::OsRelease;
use super::packages::Installed;
use super::selinux::Selinux;
use super::units::{self, DropIns, UnitFile, is_enabled, is_installed};
use super::{
    CONTAINERD_CONFIG, Equipment, Facts, INTERFACES, NETWORK_SCRIPTS, RESOLVER, SYSCTL_FILE,
    earlier,
};
use crate::error::refuse;
use crate::platform::{Arch, InitSystem, NetworkManager, Os, OsFamily};
use crate::rootfs::{Kind, ReadFs, names_a_machine};

const NETWORKD: &str = "systemd-networkd.service";
const NETWORK_MANAGER: &str = "NetworkManager.service";
/// The services of a base that a node may depend on.
const NEEDED_SERVICES: [&str; 6] = [
    "containerd.service",
    "cri-docker.service",
    "crio.service",
    "docker.service",
    "systemd-modules-load.service",
    "systemd-sysctl.service",
];
/// The folders of sysctl files. A file in a later folder hides a file of the same name in an
/// earlier one.
const SYSCTL_DIRS: [&str; 4] = [
    "/lib/sysctl.d",
    "/usr/lib/sysctl.d",
    "/usr/local/lib/sysctl.d",
    "/etc/sysctl.d",
];

/// Whether `dir` is the root of an installed Linux system, though its `/usr` may not be mounted.
pub fn is_root(fs: &dyn ReadFs, dir: &Path) -> Result<bool> {
    for name in ["etc/os-release", "etc/fstab", "usr/lib/os-release"] {
        let path = dir.join(name);
        if let Some((parent, stat)) = fs.find(path.parent().unwrap_or(dir))?
            && stat.kind == Kind::Directory
            && fs
                .stat(&parent.join(path.file_name().unwrap_or_default()))?
                .is_some()
        {
            return Ok(true);
        }
    }
    Ok(false)
}

pub fn read(fs: &dyn ReadFs) -> Result<Facts> {
    refuse_hidden_usr(fs)?;
    let host_name = fs.text("/etc/hostname")?.map(|text| text.trim().to_owned());
    let record = earlier::record(fs, Os::Linux)?;
    let fs: &dyn ReadFs = &earlier::unbaked(fs, record.as_ref(), Os::Linux)?;
    let mut equipment = Equipment::read(fs)?;
    let unit = fs.text("/etc/systemd/system/containerd.service")?;
    if unit.is_some_and(|unit| unit.starts_with("# Installed by nodebake.")) {
        equipment.remove("containerd");
    }
    let init_system = init_system(fs)?;
    let is_baked_without_record = fs.exists(SYSCTL_FILE)?;
    let started_manager = started_manager(fs, init_system)?;
    let network_managers = network_managers(fs, init_system)?;
    Ok(Facts {
        os: Os::Linux,
        arch: arch(fs)?,
        os_family: Some(os_family(fs)?),
        init_system,
        network_manager: started_manager.or(network_managers.first().copied()),
        installed_network_managers: network_managers,
        starts_network_manager_service: started_manager == Some(NetworkManager::Nm),
        systemd_resolved: is_enabled(fs, "systemd-resolved.service")?,
        sysctls: sysctls(fs)?,
        drop_ins: DropIns::read(fs)?,
        masks: masks(fs)?,
        firewalls: Firewalls::read(fs)?,
        selinux: Selinux::read(fs)?,
        equipment,
        boot_files: crate::rootfs::boot_files(fs),
        boot_arguments: crate::rootfs::boot_arguments(fs),
        installed: Installed::read(fs).into(),
        // Without a record, the earlier bake's files cannot be told from the base's own.
        settings: if is_baked_without_record {
            BTreeMap::new()
        } else {
            settings(fs)?
        },
        host_name,
        has_installers_address: has_installers_address(fs)?,
        profiles_of_one_machine: profiles_of_one_machine(fs)?,
        is_baked_without_record,
        windows_build: None,
        windows_image_state: None,
        record,
    })
}

/// Refuses a base whose `/usr` is mounted only at boot, which would hide whatever is written below
/// it.
fn refuse_hidden_usr(fs: &dyn ReadFs) -> Result<()> {
    let is_empty = fs.exists("/usr")? && fs.entries("/usr")?.is_empty();
    if is_empty && fs.resolve("/etc/os-release")?.starts_with("/usr") {
        refuse!(
            "the base keeps /usr on a partition of its own that its fstab does not mount, as Flatcar does; nodebake cannot bake such a system, so use a base of the Debian or Red Hat family"
        );
    }
    Ok(())
}

fn settings(fs: &dyn ReadFs) -> Result<BTreeMap<String, String>> {
    let mut paths = Vec::from([CONTAINERD_CONFIG, INTERFACES, RESOLVER].map(String::from));
    paths.extend(super::CHRONY_CONFIGS.map(String::from));
    for path in fs.entries(NETWORK_SCRIPTS)? {
        let name = path.file_name().and_then(|name| name.to_str());
        let name = name.filter(|name| name.starts_with("ifcfg-"));
        paths.extend(name.map(|name| format!("{NETWORK_SCRIPTS}/{name}")));
    }
    let drop_ins = fs.entries(super::CONTAINERD_DROP_INS)?.into_iter();
    let names = drop_ins.filter_map(|path| Some(path.file_name()?.to_str()?.to_owned()));
    let names = names.filter(|name| name.ends_with(".toml"));
    paths.extend(names.map(|name| format!("{}/{name}", super::CONTAINERD_DROP_INS)));
    let read = |path: String| fs.text(&path).transpose().map(|text| Ok((path, text?)));
    paths.into_iter().filter_map(read).collect()
}

fn has_installers_address(fs: &dyn ReadFs) -> Result<bool> {
    let text = fs.text("/etc/netplan/01-netcfg.yaml")?.unwrap_or_default();
    let file: serde_json::Value = serde_saphyr::from_str(&text).unwrap_or_default();
    let kinds = file["network"]
        .as_object()
        .into_iter()
        .flat_map(|network| network.values());
    let mut interfaces = kinds
        .filter_map(|kind| kind.as_object())
        .flat_map(|kind| kind.values());
    Ok(interfaces.any(|interface| interface["addresses"].get(0).is_some()))
}

fn profiles_of_one_machine(fs: &dyn ReadFs) -> Result<Vec<String>> {
    let mut profiles = Vec::new();
    for (dir, prefix) in [
        (NETWORK_SCRIPTS, "ifcfg-"),
        ("/etc/NetworkManager/system-connections", ""),
    ] {
        for path in fs.entries(dir)? {
            let name = path.file_name().and_then(|name| name.to_str());
            let Some(name) = name.filter(|name| name.starts_with(prefix)) else {
                continue;
            };
            let text = fs.text(&path)?.unwrap_or_default();
            if text.lines().any(|line| names_a_machine(line.as_bytes())) {
                profiles.push(format!("{dir}/{name}"));
            }
        }
    }
    Ok(profiles)
}

fn os_family(fs: &dyn ReadFs) -> Result<OsFamily> {
    let family = match Distribution::of(fs)? {
        Some(row) => Some(row.family),
        None => OsRelease::read(fs)?.ids().find_map(Distribution::family_of),
    };
    Ok(match family {
        Some(family) => family,
        None if fs.exists("/etc/debian_version")? => OsFamily::Debian,
        None if fs.exists("/etc/redhat-release")? => OsFamily::Redhat,
        None => OsFamily::Other,
    })
}

/// The architecture, from the ELF header of a program that every system has.
pub fn arch(fs: &dyn ReadFs) -> Result<Option<Arch>> {
    for program in ["/bin/sh", "/usr/bin/env", "/sbin/init"] {
        let Some((real, stat)) = fs.find(program)? else {
            continue;
        };
        if stat.kind == Kind::File
            && let [0x7f, b'E', b'L', b'F', .., low, high] = *fs.read_at(&real, 0, 20)?
        {
            return Ok(Some(match u16::from_le_bytes([low, high]) {
                // These are the ELF machine numbers EM_X86_64 and EM_AARCH64.
                0x3e => Arch::Amd64,
                0xb7 => Arch::Arm64,
                other => refuse!(
                    "the base is neither amd64 nor arm64 ({program} is for ELF machine {other:#x}); use a base for one of those"
                ),
            }));
        }
    }
    Ok(None)
}

fn init_system(fs: &dyn ReadFs) -> Result<Option<InitSystem>> {
    Ok(match fs.find("/sbin/init")? {
        Some((real, _)) if real.ends_with("systemd") => Some(InitSystem::Systemd),
        Some(_) if fs.exists("/etc/init.d")? => Some(InitSystem::Sysvinit),
        _ if fs.exists("/usr/lib/systemd/systemd")? || fs.exists("/lib/systemd/systemd")? => {
            Some(InitSystem::Systemd)
        }
        _ => None,
    })
}

/// The network managers that the base has and that its init system can start.
fn network_managers(fs: &dyn ReadFs, init: Option<InitSystem>) -> Result<Vec<NetworkManager>> {
    let has_scripts = fs.exists("/etc/sysconfig/network-scripts/network-functions")?;
    let has_ifupdown = has_program(fs, "ifup")? && fs.exists(INTERFACES)?;
    let has_networkd = init == Some(InitSystem::Systemd) && is_installed(fs, NETWORKD)?;
    let has_nm = match units::find(fs, NETWORK_MANAGER)? {
        UnitFile::Present(_) => true,
        UnitFile::Masked(_) => false,
        UnitFile::Absent => has_program(fs, "NetworkManager")?,
    };
    let managers = [
        has_scripts.then_some(NetworkManager::NetworkScripts),
        has_ifupdown.then_some(NetworkManager::Ifupdown),
        has_networkd.then_some(NetworkManager::Networkd),
        has_nm.then_some(NetworkManager::Nm),
    ];
    Ok(managers.into_iter().flatten().collect())
}

/// The network manager that systemd starts, if it is one that takes precedence over the others.
fn started_manager(fs: &dyn ReadFs, init: Option<InitSystem>) -> Result<Option<NetworkManager>> {
    Ok(if init != Some(InitSystem::Systemd) {
        None
    } else if is_enabled(fs, NETWORK_MANAGER)? {
        Some(NetworkManager::Nm)
    } else if is_enabled(fs, NETWORKD)?
        || (has_program(fs, "netplan")? && is_installed(fs, NETWORKD)?)
    {
        Some(NetworkManager::Networkd)
    } else {
        None
    })
}

pub fn has_program(fs: &dyn ReadFs, name: &str) -> Result<bool> {
    for dir in PROGRAM_DIRS {
        if fs.exists(Path::new(dir).join(name))? {
            return Ok(true);
        }
    }
    Ok(false)
}

fn masks(fs: &dyn ReadFs) -> Result<BTreeMap<String, String>> {
    let mut masks = BTreeMap::new();
    for unit in NEEDED_SERVICES {
        if let UnitFile::Masked(path) = units::find(fs, unit)? {
            masks.insert(unit.to_owned(), path);
        }
    }
    Ok(masks)
}

/// The last value of each sysctl, in the order that the base applies its files at boot.
fn sysctls(fs: &dyn ReadFs) -> Result<BTreeMap<String, String>> {
    let mut files = BTreeMap::new();
    for dir in SYSCTL_DIRS {
        for path in fs.entries(dir)? {
            if path
                .extension()
                .is_some_and(|extension| extension == "conf")
                && path != Path::new(SYSCTL_FILE)
            {
                files.insert(path.file_name().unwrap_or_default().to_owned(), path);
            }
        }
    }
    let mut values = BTreeMap::new();
    for path in files.into_values().chain(["/etc/sysctl.conf".into()]) {
        let text = fs.text(path)?.unwrap_or_default();
        let lines = text.lines().map(str::trim);
        let lines = lines.filter(|line| !line.starts_with(['#', ';']));
        for (key, value) in lines.filter_map(|line| line.split_once('=')) {
            let key = key.trim().trim_start_matches('-').replace('/', ".");
            values.insert(key, value.trim().to_owned());
        }
    }
    Ok(values)
}
