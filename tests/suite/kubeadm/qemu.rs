//! The image in qemu, on its own boot loader and kernel, with a NoCloud disk that runs `kubeadm init`.

use serde_json::json;

use super::machine::{self, Host, MINOR};
use crate::boot::api::Api;
use crate::boot::qemu::{self, Machine, PATIENCE};
use crate::boot::site::Site;
use crate::support::has_tools;

/// On qemu's default network.
pub const HOST: Host = Host {
    name: "only",
    interface: "eth0",
    address: "10.0.2.15",
    gateway: "10.0.2.2",
};

#[test]
#[ignore = "make test-kubeadm-boot"]
fn cloud_init_starts_a_cluster_from_a_nocloud_disk() {
    if !machine::can_bake() || !has_tools(&["qemu-system-x86_64", "genisoimage"]) {
        return;
    }
    let project = machine::lab_project(json!({}));
    machine::bake(&project, "capi.qcow2");
    let seed = qemu::seed(&project, &HOST.seed("init", &HOST.init(&json!({}))));
    let site = Site::create();
    let clone = Machine::boot(&site, &project, "capi.qcow2", &seed);
    clone.console_with(&["Using Kubernetes", "kubeadm failed"]);
    let console = clone.console_with(&["kubeadm succeeded", "kubeadm failed"]);

    let mut api = Api::with_kubeconfig(&site, &project, MINOR, &machine::kubeconfig(&console));
    api.server = Some("127.0.0.1");
    api.patience = PATIENCE;
    api.wait_for_nodes(&[HOST.name]);
    machine::run_pods(&api, HOST.name, HOST.name);
}
