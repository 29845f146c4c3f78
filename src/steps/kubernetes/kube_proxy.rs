//! kube-proxy's flags and configuration, as far as they are the same on every OS.

use anyhow::Result;
use serde_json::{Value, json};

use super::{Args, feature_gates, joined, merged};
use crate::document::merge_patch;
use crate::node::Node;

pub fn args(node: &Node, config_file: &str) -> Args {
    let mut args = Args::default();
    args.set("config", config_file).set("v", 2).set_if(
        !node.spec.is_generic(),
        "hostname-override",
        node.name,
    );
    args
}

/// `own` has the fields that the node's OS needs, and `gate` the feature gate, if any.
pub fn config(node: &Node, kubeconfig: &str, gate: Option<&str>, own: Value) -> Result<Value> {
    let gates = feature_gates(node, gate.map(|name| (name, true)));
    let mut ours = json!({
        "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
        "kind": "KubeProxyConfiguration",
        "clientConnection": {"kubeconfig": kubeconfig},
        "clusterCIDR": joined(node.shared().pod_subnet.iter()),
        "featureGates": (!gates.is_empty()).then_some(gates),
    });
    merge_patch(&mut ours, &own);
    merged(ours, &node.spec.kube_proxy.config)
}
