//! Reads the facts of a Linux root filesystem.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;

use super::{Facts, SYSCTL_FILE};
use crate::error::refuse;
use crate::platform::{Arch, InitSystem, NetworkManager, Os, OsFamily};
use crate::rootfs::{Kind, ReadFs};

const PROGRAM_DIRS: [&str; 6] = [
    "/usr/bin",
    "/usr/local/bin",
    "/usr/sbin",
    "/usr/local/sbin",
    "/bin",
    "/sbin",
];
pub const UNIT_DIRS: [&str; 4] = [
    "/etc/systemd/system",
    "/usr/local/lib/systemd/system",
    "/usr/lib/systemd/system",
    "/lib/systemd/system",
];
const CNI_DIRS: [&str; 3] = ["/opt/cni/bin", "/usr/lib/cni", "/usr/libexec/cni"];
/// A file in a later one hides a file of the same name in an earlier one.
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
    let mut runtime_programs = Vec::new();
    for name in ["containerd", "crio", "dockerd"] {
        if has_program(fs, name)? {
            runtime_programs.push(name.to_owned());
        }
    }
    // A baked image must give the same facts as its base did, or it would get another Plan.
    let record = super::record(fs, Os::Linux)?;
    let is_ours = match &record {
        Some(record) => record.services.contains_key("containerd.service"),
        None => (fs.text("/etc/systemd/system/containerd.service")?)
            .is_some_and(|unit| unit.starts_with("# Installed by nodebake.")),
    };
    if is_ours {
        runtime_programs.retain(|name| name != "containerd");
    }
    let init_system = init_system(fs)?;
    Ok(Facts {
        os: Os::Linux,
        arch: arch(fs)?,
        os_family: Some(os_family(fs)?),
        init_system,
        network_manager: network_manager(fs, init_system)?,
        systemd_resolved: is_enabled(fs, "systemd-resolved.service")?,
        reserved_ports: reserved_ports(fs)?,
        cni_bin_dir: cni_bin_dir(fs)?,
        runtime_programs,
        windows_build: None,
        record,
    })
}

/// The value that a file of `KEY=value` lines, such as os-release, gives to `key`.
pub fn setting<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    let mut settings = text.lines().filter_map(|line| line.split_once('='));
    let (_, value) = settings.rfind(|(name, _)| name.trim() == key)?;
    Some(value.trim().trim_matches(['"', '\'']))
}

pub fn os_release(fs: &dyn ReadFs) -> Result<String> {
    match fs.text("/etc/os-release")? {
        Some(text) => Ok(text),
        None => Ok(fs.text("/usr/lib/os-release")?.unwrap_or_default()),
    }
}

fn os_family(fs: &dyn ReadFs) -> Result<OsFamily> {
    let release = os_release(fs)?;
    let ids = ["ID", "ID_LIKE"].map(|key| setting(&release, key).unwrap_or_default());
    let family = ids
        .iter()
        .flat_map(|ids| ids.split_whitespace())
        .find_map(|id| match id {
            "debian" | "ubuntu" => Some(OsFamily::Debian),
            "rhel" | "fedora" | "centos" => Some(OsFamily::Redhat),
            _ => None,
        });
    Ok(match family {
        Some(family) => family,
        None if fs.exists("/etc/debian_version")? => OsFamily::Debian,
        None if fs.exists("/etc/redhat-release")? => OsFamily::Redhat,
        None => OsFamily::Other,
    })
}

/// From the ELF header of a program that every system has.
pub fn arch(fs: &dyn ReadFs) -> Result<Option<Arch>> {
    for program in ["/bin/sh", "/usr/bin/env", "/sbin/init"] {
        let Some((real, stat)) = fs.find(program)? else {
            continue;
        };
        if stat.kind == Kind::File
            && let [0x7f, b'E', b'L', b'F', .., low, high] = *fs.read_at(&real, 0, 20)?
        {
            return Ok(Some(match u16::from_le_bytes([low, high]) {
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

/// The one that the base starts, or else the one that it has.
fn network_manager(fs: &dyn ReadFs, init: Option<InitSystem>) -> Result<Option<NetworkManager>> {
    const NETWORKD: &str = "systemd-networkd.service";
    let systemd = init == Some(InitSystem::Systemd);
    Ok(if systemd && is_enabled(fs, "NetworkManager.service")? {
        Some(NetworkManager::Nm)
    } else if systemd && (is_enabled(fs, NETWORKD)? || has_program(fs, "netplan")?) {
        Some(NetworkManager::Networkd)
    } else if fs.exists("/etc/sysconfig/network-scripts/network-functions")? {
        Some(NetworkManager::NetworkScripts)
    } else if has_program(fs, "ifup")? && fs.exists("/etc/network/interfaces")? {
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

/// Installed and not masked. A mask is an empty file, or a link to `/dev/null`.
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

/// What the last setting says, in the order that the base applies them at boot.
fn reserved_ports(fs: &dyn ReadFs) -> Result<Vec<String>> {
    let mut files = BTreeMap::new();
    for dir in SYSCTL_DIRS {
        for path in fs.entries(dir)? {
            if path.extension().is_some_and(|it| it == "conf") && path != Path::new(SYSCTL_FILE) {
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
                let items = value.split(',').map(str::trim).filter(|it| !it.is_empty());
                ports = items.map(str::to_owned).collect();
            }
        }
    }
    Ok(ports)
}

fn cni_bin_dir(fs: &dyn ReadFs) -> Result<Option<String>> {
    for dir in CNI_DIRS {
        if !fs.entries(dir)?.is_empty() {
            return Ok(Some(dir.to_owned()));
        }
    }
    Ok(None)
}
