//! This module makes specs for the lab's nodes, and root filesystems from those specs.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use super::site::lease;
use crate::support::Need::{self, All, Lab, Root, Tool};
use crate::support::{Project, Run, lab};

/// The needs of a test that boots nodes of 1.34. Another minor also needs its own images.
pub const NEEDS: Need = All(&[
    Root,
    Lab("base"),
    Lab("images/1.34"),
    Tool("systemd-nspawn"),
    Tool("nsenter"),
    Tool("ip"),
]);

/// A node with a static address on the container's interface.
pub fn addressed(role: &str, address: &str) -> Value {
    let [with_prefix, gateway] = lease(address);
    json!({
        "roles": [role],
        "address": address,
        "network": {"interface": "host0", "addresses": with_prefix, "gateway": gateway},
    })
}

/// The `config` that each component needs to run in a container.
pub fn container_settings() -> Value {
    json!({
        // The container may lack CAP_SYS_RESOURCE, and it sees the host's swap and disk.
        "containerd": {"config": {"plugins": {"io.containerd.grpc.v1.cri": {"restrict_oom_score_adj": true}}}},
        "kubelet": {"config": {
            "oomScoreAdj": 0, "maxOpenFiles": 4096, "failSwapOn": false,
            "evictionHard": {"nodefs.available": "100Mi", "imagefs.available": "100Mi"},
        }},
        // The size of the connection table is machine-wide.
        "kubeProxy": {"config": {"oomScoreAdj": 0, "conntrack": {"maxPerCore": 0, "min": 0}}},
    })
}

/// A cluster of these nodes, ready to run in containers.
pub fn project(minor: &str, nodes: Value) -> Project {
    let spec = json!({
        "apiVersion": "nodebake/v1",
        "kubernetes": {"version": lab::version(minor)},
        "cluster": {"etcd": {"version": lab::etcd_version(minor)}},
        "artifacts": {"binaries": lab::binaries(minor), "images": [lab::images(minor)]},
        "defaults": container_settings(),
        "nodes": nodes,
    });
    Project::new(&spec.to_string())
}

/// Changes the project's spec.
pub fn amend(project: &Project, change: impl FnOnce(&mut Value)) {
    let mut spec = serde_json::from_str(&project.read("nodebake.yaml")).unwrap();
    change(&mut spec);
    project.write("nodebake.yaml", spec.to_string());
}

/// Bakes the node into the lab's base, and returns the path of the raw disk.
pub fn baked(project: &Project, node: &str, engine: &str) -> PathBuf {
    let base = lab::base("raw");
    let disk = format!("{node}.raw");
    project
        .command(&["bake", "--node", node, "-o", &disk])
        .args(["--no-provenance", "--engine", engine, "--base"])
        .arg(base)
        .succeeds();
    project.path(&disk)
}

/// Unpacks the node's overlay over the base's files and containerd 1, which old kubelets need.
pub fn unpacked(project: &Project, node: &str) -> PathBuf {
    let root = project.path(node);
    let overlay = format!("{node}.tar");
    project.ok(&["render", "--node", node, "-o", &overlay]);
    fs::create_dir(&root).unwrap();
    let old_containerd = lab::path("base/containerd-1.tar");
    for archive in [lab::base("tar"), old_containerd, project.path(&overlay)] {
        Command::new("tar")
            .args(["--extract", "--keep-directory-symlink", "--numeric-owner"])
            .arg("--file")
            .arg(archive)
            .current_dir(&root)
            .succeeds();
    }
    fs::remove_file(project.path(&overlay)).unwrap();
    root
}

/// Copies a generic node's disk or directory, and returns the path of the copy.
pub fn clone(image: &Path, name: &str) -> PathBuf {
    let copy = image.with_file_name(name);
    Command::new("cp")
        .args(["--archive", "--sparse=always"])
        .args([image, &copy])
        .succeeds();
    copy
}
