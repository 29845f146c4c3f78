//! The image boots in qemu on its own boot loader and kernel, and a NoCloud disk runs
//! `kubeadm init`.

use serde_json::json;

use super::machine::{self, Host};
use crate::trial::{Trial, seed};

/// This host is on qemu's default network.
pub const HOST: Host = Host {
    name: "only",
    interface: "eth0",
    address: "10.0.2.15",
    gateway: "10.0.2.2",
};

#[test(tier = KubeadmBoot, needs = [
    machine::NEEDS, Tool("qemu-system-x86_64"), Tool("genisoimage"),
])]
fn cloud_init_starts_a_cluster_from_a_nocloud_disk() {
    let project = machine::lab_project(json!({}));
    machine::bake(&project, "capi.qcow2");
    seed(
        &project,
        "cidata",
        &HOST.seed("init", &HOST.init(&json!({}))),
    );
    let trial = Trial::passes(
        &project,
        "capi.qcow2 --attach seed.iso --keep",
        &["  kubeadm"],
    );
    machine::run_pods(&trial.api(), HOST.name, HOST.name);
}
