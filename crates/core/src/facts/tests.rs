use super::{Facts, linux};
use crate::platform::{Arch, InitSystem, NetworkManager, OsFamily};
use crate::rootfs::fixture::tree;

const SYSTEMD: [&str; 4] = [
    "lib -> usr/lib",
    "sbin/init -> /lib/systemd/systemd",
    "usr/lib/systemd/systemd",
    "usr/lib/systemd/system/systemd-networkd.service = [Unit]",
];

fn facts(entries: &[&[&str]]) -> Facts {
    linux::read(&tree(&entries.concat()).1).unwrap()
}

#[test]
fn the_family_follows_os_release() {
    for (release, family) in [
        ("ID=ubuntu\nID_LIKE=debian\n", OsFamily::Debian),
        (
            "VERSION_ID=9\nID=\"rocky\"\nID_LIKE=\"rhel centos fedora\"\n",
            OsFamily::Redhat,
        ),
        ("ID='arch'\n", OsFamily::Other),
    ] {
        let file = format!("usr/lib/os-release = {release}");
        let found = facts(&[&["etc/os-release -> ../usr/lib/os-release", &file]]);
        assert_eq!(found.os_family, Some(family));
    }
}

#[test]
fn the_architecture_is_that_of_the_shell() {
    let arch = |machine: u8| {
        let (dir, root) = tree(&["bin/sh -> dash"]);
        let header = [&b"\x7fELF"[..], &[0; 14], &[machine, 0], &[0; 44]].concat();
        std::fs::write(dir.path().join("bin/dash"), header).unwrap();
        linux::read(&root).map(|facts| facts.arch)
    };
    assert_eq!(arch(0x3e).unwrap(), Some(Arch::Amd64));
    assert_eq!(arch(0xb7).unwrap(), Some(Arch::Arm64));
    assert!(
        arch(0xf3)
            .unwrap_err()
            .to_string()
            .contains("neither amd64 nor arm64")
    );
}

#[test]
fn resolved_counts_only_when_it_will_run() {
    let unit = "usr/lib/systemd/system/systemd-resolved.service = [Unit]";
    let wanted = "etc/systemd/system/sysinit.target.wants/systemd-resolved.service -> /lib/systemd/system/systemd-resolved.service";
    let masked = "etc/systemd/system/systemd-resolved.service -> /dev/null";
    for (entries, runs) in [
        (&[unit, wanted][..], true),
        (&[unit, wanted, masked], false),
        (&[unit], false),
        (&[wanted], false),
    ] {
        assert_eq!(
            facts(&[&SYSTEMD, entries]).systemd_resolved,
            runs,
            "{entries:?}"
        );
    }
}

#[test]
fn init_and_network_manager_are_those_that_start() {
    let ifupdown = ["sbin/ifup", "etc/network/interfaces"];
    let sysvinit = ["sbin/init", "etc/init.d/", "usr/lib/systemd/systemd"];
    let manager = [
        "usr/lib/systemd/system/NetworkManager.service = [Unit]",
        "etc/systemd/system/multi-user.target.wants/NetworkManager.service -> /lib/systemd/system/NetworkManager.service",
    ];
    for (entries, init, network) in [
        (
            &[&SYSTEMD[..]][..],
            InitSystem::Systemd,
            NetworkManager::Networkd,
        ),
        (
            &[&SYSTEMD, &ifupdown],
            InitSystem::Systemd,
            NetworkManager::Ifupdown,
        ),
        (
            &[&SYSTEMD, &ifupdown, &manager],
            InitSystem::Systemd,
            NetworkManager::Nm,
        ),
        (
            &[&sysvinit, &ifupdown],
            InitSystem::Sysvinit,
            NetworkManager::Ifupdown,
        ),
    ] {
        let found = facts(entries);
        assert_eq!(
            (found.init_system, found.network_manager),
            (Some(init), Some(network))
        );
    }
}

#[test]
fn reserved_ports_are_the_bases_last_word_and_not_nodebakes_own() {
    let found = facts(&[&[
        "usr/lib/sysctl.d/10-a.conf = net.ipv4.ip_local_reserved_ports=1",
        "etc/sysctl.d/50-b.conf = -net/ipv4/ip_local_reserved_ports = 10250, 8000-8010\n#net.ipv4.ip_local_reserved_ports=2",
        "usr/lib/sysctl.d/90-hidden.conf = net.ipv4.ip_local_reserved_ports=3",
        "etc/sysctl.d/90-hidden.conf -> /dev/null",
        "etc/sysctl.d/zz-nodebake.conf = net.ipv4.ip_local_reserved_ports=30000-32767",
    ]]);
    let ports = &found.sysctls["net.ipv4.ip_local_reserved_ports"];
    assert_eq!(ports, "10250, 8000-8010");
}

#[test]
fn runtimes_and_plugins_are_found_where_distributions_put_them() {
    let found = facts(&[&[
        "usr/local/bin/containerd",
        "opt/cni/bin/",
        "usr/lib/cni/bridge",
    ]]);
    assert!(found.has_program("containerd") && !found.has_program("crio"));
    let own = [
        "usr/bin/containerd",
        "etc/systemd/system/containerd.service = # Installed by nodebake.\n",
    ];
    assert!(!facts(&[&own]).has_program("containerd"));
    assert_eq!(found.equipment.cni_bin_dir.as_deref(), Some("/usr/lib/cni"));
}
