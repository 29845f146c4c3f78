//! kube-proxy's flags and configuration, as far as they are the same on every OS.

use nodebake_core::document::merge_patch;
use serde_json::{Value, json};

use super::{Args, Overrides, feature_gates, joined};
use crate::node::Node;
use crate::node::steps::Context;
use crate::release::Component;

pub fn args(node: &Node, config_file: &str) -> Args {
    let mut args = Args::default();
    args.set("config", config_file).set("v", 2).set_if(
        !node.spec.is_generic(),
        "hostname-override",
        node.name,
    );
    args
}

/// Returns kube-proxy's configuration. `own` has the fields that the node's OS needs, and `gate` is a feature
/// gate to turn on.
pub fn config(cx: &Context, kubeconfig: &str, gate: Option<&str>, own: Value) -> Value {
    let gates = feature_gates(cx, Component::KubeProxy, gate.map(|name| (name, true)));
    let mut ours = json!({
        "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
        "kind": "KubeProxyConfiguration",
        "clientConnection": {"kubeconfig": kubeconfig},
        "clusterCIDR": joined(cx.node.cluster_settings().pod_subnet.iter()),
        "featureGates": (!gates.is_empty()).then_some(gates),
    });
    merge_patch(&mut ours, &own);
    Overrides::of(cx, Component::KubeProxy).config_over(&ours)
}
