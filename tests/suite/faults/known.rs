//! These tests look for faults that similar tools have had, and that no other test follows from
//! base to image.

use super::{BAKE, BASE_NEEDS, nodebake, sh, unpack_base, with_base};
use crate::boot::container::Container;
use crate::boot::site::TestNetwork;
use crate::support::{Project, Run, lab};

/// Bakes `out.raw`, and copies its files to `out/`.
#[track_caller]
fn bake(project: &Project, arguments: &str) {
    nodebake(
        project,
        &format!("{BAKE} -o out.raw --force --no-provenance {arguments}"),
    )
    .succeeds();
    sh(
        project,
        "rm -rf out; mkdir out; debugfs -R 'rdump /etc /var out' out.raw",
    );
}

#[test(needs = [BASE_NEEDS, Tool("systemd-machine-id-setup")])]
fn clones_of_an_image_get_different_machine_ids() {
    let used = "mkdir -p var/lib/dbus; echo 0123456789abcdef0123456789abcdef | tee etc/machine-id var/lib/dbus/machine-id";
    for base in ["true", used] {
        let project = with_base(base);
        bake(&project, "-n pool --set nodes.pool.roles=[worker]");
        assert_eq!(project.read("out/etc/machine-id"), "");
        assert_eq!(
            sh(&project, "find out/var -name machine-id -type f ! -empty"),
            ""
        );
        let ids = ["one", "two"].map(|clone| {
            sh(
                &project,
                &format!("cp -a out {clone}; systemd-machine-id-setup --root=$PWD/{clone} --print"),
            )
        });
        assert_ne!(ids[0], ids[1]);
    }
}

#[test(needs = [BASE_NEEDS])]
fn the_resolver_follows_the_base_and_can_be_overridden() {
    let enabled = "echo ID=ubuntu >etc/os-release
        mkdir -p usr/lib/systemd/system etc/systemd/system/sysinit.target.wants
        echo '[Unit]' >usr/lib/systemd/system/systemd-resolved.service
        ln -s /usr/lib/systemd/system/systemd-resolved.service etc/systemd/system/sysinit.target.wants";
    let masked = format!("{enabled}; ln -s /dev/null etc/systemd/system/systemd-resolved.service");
    for (base, setting, expected) in [
        (enabled, "", "/run/systemd/resolve/resolv.conf"),
        (&masked, "", "/etc/resolv.conf"),
        (
            enabled,
            "--set defaults.kubelet.config.resolvConf=/etc/own.conf",
            "/etc/own.conf",
        ),
    ] {
        let project = with_base(base);
        bake(&project, &format!("-n w1 {setting}"));
        let config = project.read("out/etc/kubernetes/kubelet-config.yaml");
        assert!(
            config.contains(&format!("resolvConf: {expected}\n")),
            "{config}"
        );
    }
}

#[test(needs = [BASE_NEEDS])]
fn node_ports_are_reserved_beside_those_of_the_base() {
    let base = "mkdir etc/sysctl.d; echo 'net.ipv4.ip_local_reserved_ports = 10250' >etc/sysctl.d/50-base.conf";
    let project = with_base(base);
    bake(&project, "-n cp1 --set cluster.nodePortRange=30000-32767");
    let last = sh(
        &project,
        "cat out/etc/sysctl.d/* | grep reserved_ports | tail -n 1",
    );
    assert!(last.ends_with(" 10250,30000-32767\n"), "{last}");
    let manifest = project.read("out/etc/kubernetes/manifests/kube-apiserver.manifest");
    assert!(
        manifest.contains("--service-node-port-range=30000-32767"),
        "{manifest}"
    );
}

#[test(needs = [BASE_NEEDS])]
fn a_second_bake_leaves_no_copy_of_a_manifest() {
    let project = with_base("true");
    let manifests = || super::names(&project.path("out/etc/kubernetes/manifests"));
    bake(&project, "-n cp1");
    let first = manifests();
    sh(&project, "mv out.raw base.raw");
    bake(&project, "-n cp1 --set defaults.apiServer.extraArgs.v=7");
    assert_eq!(manifests(), first);
    let manifest = project.read("out/etc/kubernetes/manifests/kube-apiserver.manifest");
    assert!(manifest.contains("--v=7"), "{manifest}");
}

#[test(needs = [Root, Lab("base"), Lab("images/1.34"), Tool("systemd-nspawn")])]
fn a_lost_pause_image_comes_back_pinned_from_its_archive() {
    let project = Project::new(super::SPEC);
    for name in ["kubelet", "kubectl"] {
        project.write(&format!("bin/{name}"), "#!/bin/sh\nexec sleep infinity\n");
    }
    nodebake(
        &project,
        "render -n w1 -o overlay.tar --set artifacts.binaries=bin --set",
    )
    .arg(format!(
        "artifacts.images=[{}]",
        lab::images("1.34").join("pause.tar").display()
    ))
    .succeeds();
    unpack_base(&project);
    sh(
        &project,
        "tar -C root --keep-directory-symlink -xf overlay.tar",
    );
    let site = TestNetwork::create();
    let node = Container::boot(&site, "pause", project.path("root"), None);
    node.node_name();
    let outcome = node.shell(
        "set -e
        images() { ctr -n k8s.io images \"$@\"; }
        images remove --sync $(images list --quiet) >/dev/null
        [ -z \"$(images list --quiet | grep pause)\" ]
        systemctl restart nodebake-images
        images list | grep /pause:",
    );
    assert!(
        outcome.code == Some(0) && outcome.stdout.contains("pinned=pinned"),
        "{outcome}"
    );
}

#[test(tier = Faults, needs = [BASE_NEEDS, Tool("guestfish")])]
fn a_policy_that_cannot_be_read_falls_back_to_relabelling_and_says_so() {
    let base = "files=etc/selinux/own/contexts/files; mkdir -p $files; echo one-field >$files/file_contexts
        printf 'SELINUX=enforcing\\nSELINUXTYPE=own\\n' >etc/selinux/config";
    let project = with_base(base);
    let mut bake = nodebake(
        &project,
        &format!("{} -n w1 -o out.raw", BAKE.replace("direct", "guestfs")),
    );
    let outcome = bake
        .env("LIBGUESTFS_BACKEND_SETTINGS", "force_tcg")
        .outcome();
    assert!(
        outcome.code == Some(0) && outcome.stderr.contains("/.autorelabel"),
        "{outcome}"
    );
    assert!(sh(&project, "debugfs -R 'ls /' out.raw").contains(".autorelabel"));
}
