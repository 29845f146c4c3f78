//! Which of the system's own programs read a path that the user's `files` may write.

use nodebake_core::facts::UNIT_DIRS;
use nodebake_core::plan::{Effect, OnChange};
use nodebake_core::values::only;

use super::linux::runtime;
use super::{Builder, Context};

const KERNEL_SETTINGS: [&str; 7] = [
    "/etc/modules-load.d",
    "/etc/sysctl.conf",
    "/etc/sysctl.d",
    "/lib/modules-load.d",
    "/lib/sysctl.d",
    "/usr/lib/modules-load.d",
    "/usr/lib/sysctl.d",
];

const READ_AT_BOOT: [&str; 11] = [
    "/etc/NetworkManager",
    "/etc/fstab",
    "/etc/hostname",
    "/etc/modprobe.d",
    "/etc/netplan",
    "/etc/network",
    "/etc/sysconfig/network-scripts",
    "/etc/systemd/network",
    "/etc/systemd/system.conf",
    "/etc/systemd/system.conf.d",
    "/etc/udev/rules.d",
];

/// Each service, with the files and folders of its settings.
const SERVICES: [(&str, &[&str]); 6] = [
    ("chrony", &["/etc/chrony"]),
    ("chronyd", &["/etc/chrony.conf", "/etc/chrony.d"]),
    ("sshd", &["/etc/ssh/sshd_config", "/etc/ssh/sshd_config.d"]),
    (
        "systemd-journald",
        &["/etc/systemd/journald.conf", "/etc/systemd/journald.conf.d"],
    ),
    (
        "systemd-resolved",
        &["/etc/systemd/resolved.conf", "/etc/systemd/resolved.conf.d"],
    ),
    (
        "systemd-timesyncd",
        &[
            "/etc/systemd/timesyncd.conf",
            "/etc/systemd/timesyncd.conf.d",
        ],
    ),
];

pub fn declare(out: &mut Builder) {
    for path in KERNEL_SETTINGS {
        out.on_change_below(path, Effect::LoadKernelSettings);
    }
    for path in READ_AT_BOOT {
        out.on_change_below(path, Effect::Reboot);
    }
    for (service, paths) in SERVICES {
        for path in paths {
            out.on_change_below(path, Effect::restart_service(service));
        }
    }
}

/// The restart that follows a change to a systemd unit, its drop-in or the link that enables it. Other paths need none.
pub fn restart_of_unit_at(cx: &Context, path: &str) -> OnChange {
    let below = UNIT_DIRS
        .iter()
        .find_map(|dir| path.strip_prefix(dir)?.strip_prefix('/'));
    let unit = below.map(|below| match below.split_once('/') {
        Some((folder, name)) => folder.strip_suffix(".d").unwrap_or(name),
        None => below,
    });
    // A template is no unit by itself, and cloud-init's stages must not run twice in one boot.
    let unit = unit.filter(|unit| {
        only(unit, "-_.:@\\")
            && !unit.starts_with('-')
            && !unit.contains("@.")
            && !unit.starts_with("cloud-")
    });
    match unit.and_then(|unit| Some((unit, unit.rsplit_once('.')?))) {
        Some((_, (service, "service"))) => runtime::restart_of(cx, service).into(),
        Some((unit, (_, "path" | "socket" | "timer"))) => Effect::RestartUnit(unit.into()).into(),
        Some((_, (_, "automount" | "mount" | "slice" | "swap"))) => Effect::Reboot.into(),
        _ => OnChange::NOTHING,
    }
}
