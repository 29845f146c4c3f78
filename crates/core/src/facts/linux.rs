//! Reads the facts of a Linux root filesystem.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;

use super::distributions::Distribution;
use super::equipment::PROGRAM_DIRS;
use super::os_release::OsRelease;
use super::packages::Installed;
use super::{
    CONTAINERD_CONFIG, Equipment, Facts, INTERFACES, NETWORK_SCRIPTS, RESOLVER, SYSCTL_FILE,
    earlier,
};
use crate::error::refuse;
use crate::platform::{Arch, InitSystem, NetworkManager, Os, OsFamily};
use crate::rootfs::{Kind, ReadFs};

pub const UNIT_DIRS: [&str; 4] = [
    "/etc/systemd/system",
    "/usr/local/lib/systemd/system",
    "/usr/lib/systemd/system",
    "/lib/systemd/system",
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
    Ok(Facts {
        os: Os::Linux,
        arch: arch(fs)?,
        os_family: Some(os_family(fs)?),
        init_system,
        network_manager: network_manager(fs, init_system)?,
        systemd_resolved: is_enabled(fs, "systemd-resolved.service")?,
        reserved_ports: reserved_ports(fs)?,
        equipment,
        boot_files: crate::rootfs::boot_files(fs),
        installed: Installed::read(fs).into(),
        // Without a record, the earlier bake's files cannot be told from the base's own.
        settings: if is_baked_without_record {
            BTreeMap::new()
        } else {
            settings(fs)?
        },
        host_name,
        has_installers_address: has_installers_address(fs)?,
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

/// The network manager that the base starts, or else the one that it has installed.
fn network_manager(fs: &dyn ReadFs, init: Option<InitSystem>) -> Result<Option<NetworkManager>> {
    const NETWORKD: &str = "systemd-networkd.service";
    let systemd = init == Some(InitSystem::Systemd);
    Ok(if systemd && is_enabled(fs, "NetworkManager.service")? {
        Some(NetworkManager::Nm)
    } else if systemd && (is_enabled(fs, NETWORKD)? || has_program(fs, "netplan")?) {
        Some(NetworkManager::Networkd)
    } else if fs.exists("/etc/sysconfig/network-scripts/network-functions")? {
        Some(NetworkManager::NetworkScripts)
    } else if has_program(fs, "ifup")? && fs.exists(INTERFACES)? {
        Some(NetworkManager::Ifupdown)
    } else if systemd && is_installed(fs, NETWORKD)? {
        Some(NetworkManager::Networkd)
    } else if has_program(fs, "NetworkManager")? {
        Some(NetworkManager::Nm)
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

/// Whether `unit` is installed and not masked. A mask is an empty file, or a link to `/dev/null`.
fn is_installed(fs: &dyn ReadFs, unit: &str) -> Result<bool> {
    for path in UNIT_DIRS.map(|dir| Path::new(dir).join(unit)) {
        if fs.resolve(&path)? == Path::new("/dev/null") {
            return Ok(false);
        }
        if let Some((_, stat)) = fs.find(&path)? {
            return Ok(stat.size > 0);
        }
    }
    Ok(false)
}

fn is_enabled(fs: &dyn ReadFs, unit: &str) -> Result<bool> {
    if !is_installed(fs, unit)? {
        return Ok(false);
    }
    for dir in UNIT_DIRS {
        for target in ["multi-user", "sysinit"] {
            if fs.exists(format!("{dir}/{target}.target.wants/{unit}"))? {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

/// The reserved ports of the last sysctl setting, in the order that the base applies its files at
/// boot.
fn reserved_ports(fs: &dyn ReadFs) -> Result<Vec<String>> {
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
    let mut ports = Vec::new();
    for path in files.into_values().chain(["/etc/sysctl.conf".into()]) {
        let text = fs.text(path)?.unwrap_or_default();
        for (key, value) in text.lines().filter_map(|line| line.split_once('=')) {
            let key = key.trim().trim_start_matches('-').replace('/', ".");
            if key == "net.ipv4.ip_local_reserved_ports" {
                let items = value
                    .split(',')
                    .map(str::trim)
                    .filter(|item| !item.is_empty());
                ports = items.map(str::to_owned).collect();
            }
        }
    }
    Ok(ports)
}
