//! This test bakes a base that has been installed, logged in to and made a node. debugfs reads the
//! result.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use serde_json::json;

use super::node::add_programs;
use super::{project, spec};
use crate::bake::sh;
use crate::bake::small::EQUIPMENT;
use crate::support::{Project, Run};

/// Each row has a path, and the word of `sysprep.keep` that spares it, if any does.
const LEFTOVERS: [(&str, &str); 23] = [
    ("etc/sudoers.d/90-cloud-init-users", "cloudInit"),
    ("etc/cloud/cloud-init.disabled", "cloudInit"),
    ("etc/cloud/cloud.cfg.d/99-installer.cfg", "cloudInit"),
    ("var/lib/cloud/instances/i-1/user-data.txt", "cloudInit"),
    ("var/lib/cloud/seed/nocloud-net/user-data", "cloudInit"),
    (
        "etc/cloud/cloud.cfg.d/subiquity-disable-cloudinit-networking.cfg",
        "network",
    ),
    ("etc/netplan/00-installer-config.yaml", "network"),
    ("etc/netplan/50-cloud-init.yaml", "network"),
    ("var/lib/dhcp/dhclient.eth0.leases", "network"),
    ("root/.ssh/authorized_keys", "authorizedKeys"),
    ("home/ops/.ssh/authorized_keys", "authorizedKeys"),
    ("root/.bash_history", "logs"),
    ("var/log/journal/0123/system.journal", "logs"),
    ("var/log/syslog.1", "logs"),
    ("var/log/apt/history.log.2.gz", "logs"),
    ("var/cache/apt/archives/a.deb", "caches"),
    ("var/lib/apt/lists/deb.example.org_Packages", "caches"),
    ("var/cache/dnf/repo/repomd.xml", "caches"),
    ("tmp/.script", "caches"),
    ("etc/ssh/ssh_host_ed25519_key", ""),
    ("home/builder/.ssh/authorized_keys", ""),
    ("var/lib/systemd/random-seed", ""),
    ("var/log/installer/autoinstall-user-data", ""),
];

const CLUSTER_STATE: [&str; 11] = [
    "etc/kubernetes/admin.conf",
    "etc/kubernetes/kubelet.conf",
    "etc/kubernetes/manifests/kube-apiserver.yaml",
    "etc/kubernetes/node-kubeconfig.yaml",
    "etc/kubernetes/pki/ca.key",
    "etc/kubernetes/ssl/ca-key.pem",
    "home/ops/.kube/config",
    "root/.kube/config",
    "var/lib/etcd/member/snap/db",
    "var/lib/kubelet/config.yaml",
    "var/lib/kubelet/pki/kubelet-client-current.pem",
];

const THE_USERS_OWN: [&str; 9] = [
    "etc/cloud/cloud.cfg.d/90_dpkg.cfg",
    "etc/kubernetes/cloud.conf",
    "etc/netplan/60-storage.yaml",
    "etc/ssh/sshd_config",
    "home/ops/.profile",
    "usr/lib/cni/bridge",
    "var/lib/apt/lists/lock",
    "var/lib/cloud/scripts/per-boot/tune",
    "var/lib/kubelet/config.json",
];

const ACCOUNTS: [(&str, &str); 4] = [
    (
        "etc/passwd",
        "root:x:0:0::/root:/bin/sh\nbuilder:x:1000:1000::/home/builder:/bin/sh\nops:x:1001:1001::/home/ops:/bin/sh\n",
    ),
    (
        "etc/group",
        "root:x:0:\nsudo:x:27:builder,ops\nbuilder:x:1000:\nops:x:1001:\n",
    ),
    (
        "etc/shadow",
        "root:*:1::::::\nbuilder:$6$hash:1::::::\nops:*:1::::::\n",
    ),
    (
        "etc/sudoers.d/admins",
        "builder ALL=(ALL) NOPASSWD:ALL\nops ALL=(ALL) ALL\n",
    ),
];

const EMPTIED: [&str; 3] = ["etc/machine-id", "etc/hostname", "var/log/apt/history.log"];

fn make_base(project: &Project) {
    let leftovers = LEFTOVERS.iter().map(|(path, _)| path);
    for path in (leftovers.chain(&CLUSTER_STATE).chain(&THE_USERS_OWN)).chain(&EMPTIED) {
        project.write(&format!("root/{path}"), "old\n");
    }
    for (path, text) in ACCOUNTS {
        project.write(&format!("root/{path}"), text);
    }
    project.write("root/etc/os-release", "ID=ubuntu\n");
    project.write("root/usr/lib/systemd/systemd", "");
    fs::create_dir(project.path("root/sbin")).unwrap();
    symlink("/usr/lib/systemd/systemd", project.path("root/sbin/init")).unwrap();
    sh(
        project,
        &format!("cd root; {EQUIPMENT} rm -r usr/bin/containerd opt"),
    );
    let mut mke2fs = Command::new("mke2fs");
    mke2fs.args(["-q", "-t", "ext4", "-d", "root", "base.raw", "64M"]);
    mke2fs.current_dir(project.root()).succeeds();
    let mut debugfs = Command::new("debugfs");
    debugfs.args(["-w", "-R", "sif /home/builder uid 1000", "base.raw"]);
    debugfs.current_dir(project.root()).succeeds();
}

/// Copies the files out of the node's image, and checks which of the base's files are left.
fn assert_is_cleaned(project: &Project, node: &str) {
    fs::create_dir(project.path(node)).unwrap();
    let mut debugfs = Command::new("debugfs");
    debugfs.args(["-R", &format!("rdump / {node}"), &format!("out/{node}.raw")]);
    debugfs.current_dir(project.root()).succeeds();
    let has = |path| project.path(&format!("{node}/{path}")).exists();
    let read = |path| project.read(&format!("{node}/{path}"));

    for path in CLUSTER_STATE {
        assert!(!has(path), "{node} holds {path}");
    }
    for path in THE_USERS_OWN {
        assert_eq!(read(path), "old\n", "{node}: {path}");
    }
    for (path, _) in ACCOUNTS {
        let text = read(path);
        assert!(text.contains("ops") && !text.contains("builder"), "{text}");
    }
    assert!(!has("home/builder"));
    assert!(has("opt/cni/bin/bridge") && has("usr/local/bin/containerd"));
    assert_eq!(read("root/.ssh/authorized_keys2"), "mine\n");
    for (path, word) in LEFTOVERS {
        let is_kept = match node {
            "keeper" => !word.is_empty(),
            "named" => !["builder", "ssh_host", "random-seed", "journal"]
                .iter()
                .any(|part| path.contains(part)),
            _ => false,
        };
        assert_eq!(has(path), is_kept, "{node}: {path}");
    }
}

fn assert_verify_finds_a_planted_leftover(project: &Project) {
    // The programs here are stand-ins, and there are no images.
    let skip = [
        "--skip=kubelet-flags",
        "--skip=version-skew",
        "--skip=pause-image",
    ];
    let verify = [&["verify", "--node=capi", "out/capi.raw"][..], &skip].concat();
    project.ok(&verify);
    let mut debugfs = Command::new("debugfs");
    let plant = "cd /etc/cloud/cloud.cfg.d\nwrite nodebake.yaml 99-installer.cfg\n";
    debugfs
        .args(["-w", "-f"])
        .arg(project.write("plant", plant));
    debugfs
        .arg("out/capi.raw")
        .current_dir(project.root())
        .succeeds();
    let outcome = project.run(&verify);
    assert_eq!(outcome.code, Some(1), "{outcome}");
    assert!(outcome.stdout.contains("99-installer.cfg"), "{outcome}");
}

#[test(needs = [Tool("mke2fs"), Tool("debugfs")])]
fn a_generic_image_keeps_nothing_of_its_bases_past() {
    let keep = ["authorizedKeys", "caches", "cloudInit", "logs", "network"];
    let mut spec = spec("v1.34.3", json!({}));
    spec["defaults"] = json!({
        "sysprep": {"user": "builder"},
        "files": [{"path": "/root/.ssh/authorized_keys2", "content": "mine\n"}],
    });
    spec["nodes"]["keeper"] = json!({"sysprep": {"keep": keep}});
    spec["nodes"]["named"] = json!({"address": "10.0.0.5"});
    spec["artifacts"] = json!({"binaries": "bin"});
    let project = project(&spec);
    add_programs(&project);
    make_base(&project);
    project.ok(&[
        "bake",
        "--all",
        "--base=base.raw",
        "--format=raw",
        "--output=out",
        "--engine=direct",
        "--no-provenance",
    ]);

    for node in ["capi", "keeper", "named"] {
        assert_is_cleaned(&project, node);
    }
    for path in EMPTIED {
        assert_eq!(project.read(&format!("capi/{path}")), "", "{path}");
    }

    assert_verify_finds_a_planted_leftover(&project);
}
