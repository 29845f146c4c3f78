//! Compares the networks of a node's interfaces with the cluster's subnets.

use ipnet::IpNet;

use super::devices::Device;
use crate::node::steps::Context;

/// Refuses a network that overlaps a default subnet, which nobody chose and a running cluster cannot
/// leave. An overlap with a subnet that the spec states is a warning.
pub fn check_overlaps(cx: &Context, devices: &[Device]) {
    let node = cx.node;
    let settings = node.cluster_settings();
    let families = devices.iter().flat_map(|device| &device.families);
    let lans: Vec<_> = families
        .flat_map(|family| &family.addresses)
        .map(IpNet::trunc)
        .collect();
    let place = ["network", "addresses"];
    for (key, subnets) in [
        ("podSubnet", &settings.pod_subnet),
        ("serviceSubnet", &settings.service_subnet),
    ] {
        for subnet in subnets.iter().map(|subnet| subnet.0) {
            let overlaps = |lan: &&IpNet| lan.contains(&subnet) || subnet.contains(*lan);
            let Some(lan) = lans.iter().find(overlaps) else {
                continue;
            };
            let cause = format!(
                "the network {lan} overlaps the cluster's subnet {subnet}, so machines in both cannot be reached"
            );
            if node.cluster.spec.written(&["cluster", key]).is_some() {
                cx.warn(node.warning(&place, cause, "move the pod or service subnet"));
            } else {
                let remedy = format!(
                    "set cluster.{key} to a range outside that network, or to {subnet} if the cluster already runs with it"
                );
                cx.refuse(node.fault(&place, format!("{cause}; {remedy}")));
            }
        }
    }
}
