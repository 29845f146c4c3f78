//! The addresses in the kubelet's `--node-ip`. With a cloud provider, the kubelet may exit on a pair.

use std::net::IpAddr;

use serde_json::Value;

use crate::node::Node;
use crate::node::steps::Context;
use crate::release::rules;
use crate::spec::FlagValues;

const GATE: &str = "CloudDualStackNodeIPs";

/// Returns the addresses for the flag, the primary one first.
pub fn addresses<'a>(cx: &'a Context) -> &'a [IpAddr] {
    let node = cx.node;
    let stated = node.spec.kubelet.extra_args.value("node-ip");
    if stated.is_some_and(|list| list.contains(',')) && !may_be_a_pair(cx) {
        let message = format!(
            "with this cloud provider, the kubelet of {} exits on two addresses; give one",
            node.version
        );
        cx.refuse(node.fault(&["kubelet", "extraArgs", "node-ip"], message));
    }
    match node.addresses.as_slice() {
        [_, _] if !may_be_a_pair(cx) => &node.addresses[..1],
        all => all,
    }
}

/// Whether the kubelet takes an address of each family.
///
/// nodebake does not turn the gate on by itself, as the cloud controller manager would need it too.
pub fn may_be_a_pair(cx: &Context) -> bool {
    let spec = cx.node.spec;
    let from_setting = spec.cloud.external.then_some("external");
    let from_flag = spec.kubelet.extra_args.value("cloud-provider");
    match from_flag.or(from_setting) {
        None | Some("") => true,
        Some("external") => {
            let is_on_by_default = cx.is_under_rule(&rules::CLOUD_DUAL_STACK);
            stated_gate(cx.node).unwrap_or(is_on_by_default)
        }
        Some(_) => false,
    }
}

/// The gate's value, from the setting that the kubelet ranks highest.
fn stated_gate(node: &Node) -> Option<bool> {
    let kubelet = &node.spec.kubelet;
    let flag = kubelet.extra_args.value("feature-gates").unwrap_or("");
    let from_flag = flag.split(',').find_map(|item| {
        let (name, value) = item.split_once('=')?;
        (name.trim() == GATE).then(|| value.trim().eq_ignore_ascii_case("true"))
    });
    let gates = kubelet
        .config
        .0
        .get("featureGates")
        .and_then(Option::as_ref);
    let from_config = gates.and_then(|gates| gates.get(GATE).and_then(Value::as_bool));
    let mut of_cluster = node.cluster_settings().feature_gates.iter();
    let from_cluster = of_cluster.find_map(|(name, is_on)| (&**name == GATE).then_some(*is_on));
    from_flag.or(from_config).or(from_cluster)
}
