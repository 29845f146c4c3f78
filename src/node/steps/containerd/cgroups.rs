//! Gives containerd's runtimes the kubelet's cgroup driver.

use nodebake_core::document::merge_patch;
use serde_json::{Value, json};

use super::format::Format;
use crate::node::Node;
use crate::spec::CgroupDriver;

pub const RUNC: &str = "io.containerd.runc.v2";

pub fn uses_systemd(node: &Node) -> bool {
    node.cgroup_driver() == CgroupDriver::Systemd
}

/// Sets the kubelet's cgroup driver on every runtime of the runc type. A runtime that the user adds, such as
/// NVIDIA's, would otherwise fall back to cgroupfs.
pub(super) fn share_cgroup_driver(node: &Node, format: Format, config: &mut Value) {
    let runtimes = config
        .pointer_mut(&format!(
            "/plugins/{}/containerd/runtimes",
            format.runtime_plugin()
        ))
        .and_then(Value::as_object_mut);
    for runtime in runtimes.into_iter().flat_map(|all| all.values_mut()) {
        if runtime.get("runtime_type").is_some_and(|kind| kind == RUNC) {
            let driver = json!({"options": {"SystemdCgroup": uses_systemd(node)}});
            merge_patch(runtime, &driver);
        }
    }
}
