//! These tests verify Windows trees and disks.

use serde_json::json;

use super::{findings, plant};
use crate::cli::assert_has;
use crate::support::Project;
use crate::windows::{disk, site};

fn node(bootstrap: &str, manager: &str) -> Project {
    let project = site::node(
        "v1.24.3",
        bootstrap,
        json!({"windows": {"serviceManager": manager}}),
    );
    for name in ["kubelet", "kubeadm", "kube-proxy"] {
        project.write(&format!("bin/{name}.exe"), site::program("\0v1.24.3\0"));
    }
    project
}

#[test]
fn a_tree_passes_until_it_gains_a_removed_flag() {
    for (bootstrap, manager) in [
        ("kubeadm", "nssm"),
        ("kubeadm", "windows_service"),
        ("static", "windows_service"),
    ] {
        let project = node(bootstrap, manager);
        project.ok(&["render", "-o", "image"]);
        assert_eq!(
            findings(&project, &["image"]),
            Default::default(),
            "{bootstrap}, {manager}"
        );
        plant(
            &project,
            "find image -name '*.ps1' -exec sed -i 's/--v=2/--network-plugin=cni/' {} +",
        );
        let found = findings(&project, &["image"]);
        assert_has(&found["kubelet-flags"], &["--network-plugin"]);
        assert_has(&found["spec"], &[".ps1"]);
    }
}

#[test]
fn a_tree_need_not_hold_the_link_that_only_a_disk_can() {
    let project = site::node("v1.22.4", "kubeadm", json!({}));
    let plan = project.ok(&["plan", "--skip-tags=artifacts"]);
    assert_has(&plan, &["/var/lib/kubelet/etc/kubernetes/pki"]);
    project.ok(&["render", "--skip-tags=artifacts", "-o", "image"]);
    let found = findings(&project, &["image", "--skip-tags=artifacts"]);
    assert_eq!(found.get("spec"), None);
}

#[test(tier = Windows, needs = [disk::Base::NEEDS])]
fn a_disk_is_compared_down_to_its_registry() {
    let project = node("kubeadm", "windows_service");
    disk::Base::new(1).build(&project.path("base.raw"));
    project.ok(&["bake", "--base", "base.raw", "-o", "win.qcow2"]);
    assert_eq!(findings(&project, &["win.qcow2"]), Default::default());
    let found = findings(
        &project,
        &["win.qcow2", "--set", "defaults.kubelet.extraArgs.v=5"],
    );
    assert_has(&found["spec"], &["ImagePath"]);
}
