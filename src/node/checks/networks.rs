//! Subnets, ports and addresses.

use std::collections::HashMap;
use std::net::IpAddr;

use anyhow::Result;
use ipnet::IpNet;
use nodebake_core::error::Faults;
use nodebake_core::values::{Name, Subnet};

use super::requirement::require;
use crate::node::addresses::{is_primarily_ipv6, nth_address};
use crate::release::FeatureGate;
use crate::spec::{Bootstrap, NetworkPlugin, NodeSpec, Spec};

const SERVICES: [&str; 2] = ["cluster", "serviceSubnet"];
const PODS: [&str; 2] = ["cluster", "podSubnet"];

const LARGE_SUBNET_GATES: [&str; 2] = ["MultiCIDRServiceAllocator", "DisableAllocatorDualWrite"];

const TAKEN_PORTS: &[(&[u16], &str)] = &[
    (&[2379, 2380, 2381], "etcd"),
    (&[10248, 10250], "the kubelet"),
    (&[10249, 10256], "kube-proxy"),
    (&[10257], "the controller manager"),
    (&[10259], "the scheduler"),
];

pub fn networks(spec: &Spec) -> Result<()> {
    let cluster = &spec.cluster;
    let families = |subnets: &[Subnet]| {
        subnets
            .iter()
            .map(|net| family(net.0.addr()))
            .collect::<Vec<_>>()
    };
    let service_families = families(&cluster.service_subnet);
    require!(
        matches!(
            service_families[..],
            [_] | ["IPv4", "IPv6"] | ["IPv6", "IPv4"]
        ),
        spec,
        SERVICES,
        "give one subnet, or one IPv4 and one IPv6 subnet"
    );
    require!(
        families(&cluster.pod_subnet) == service_families,
        spec,
        PODS,
        "its IP families must be those of cluster.serviceSubnet, in the same order: {}",
        service_families.join(" then ")
    );
    for (Subnet(services), Subnet(pods)) in
        cluster.service_subnet.iter().zip(cluster.pod_subnet.iter())
    {
        require!(
            !services.contains(pods) && !pods.contains(services),
            spec,
            PODS,
            "{pods} overlaps the service subnet {services}; move one of them"
        );
        service_subnet_size(spec, services)?;
        pod_subnet_size(spec, pods)?;
    }
    Faults::gather(node_addresses(spec)).map(drop)
}

pub fn details(spec: &Spec) -> Vec<Result<()>> {
    let networks = spec
        .nodes
        .iter()
        .map(|(name, node)| own_network(spec, name, node));
    [
        api_port(spec),
        dns_address(spec),
        endpoint(spec),
        network_plugin(spec),
    ]
    .into_iter()
    .chain(networks)
    .collect()
}

fn network_plugin(spec: &Spec) -> Result<()> {
    match spec.cluster.network_plugin {
        Some(plugin @ (NetworkPlugin::Flannel | NetworkPlugin::Cilium))
            if spec.kubernetes.bootstrap == Bootstrap::Kubeadm =>
        {
            let message = format!(
                "nodebake applies no objects under kubeadm, so it cannot install {plugin}; remove this, and install the plugin in the running cluster"
            );
            Err(spec.fault(&["cluster", "networkPlugin"], message))
        }
        _ => Ok(()),
    }
}

fn api_port(spec: &Spec) -> Result<()> {
    let port = spec.cluster.api_port;
    let ports = spec.cluster.node_port_range;
    let keys = ["cluster", "apiPort"];
    require!(port > 0, spec, keys, "0 is not a port; use 1 to 65535");
    for (taken, by) in TAKEN_PORTS {
        let is_free = *by == "etcd" && spec.cluster.etcd.external.is_some();
        require!(
            !taken.contains(&port) || is_free,
            spec,
            keys,
            "{by} listens on port {port}; choose another"
        );
    }
    require!(
        !(ports.0..=ports.1).contains(&port),
        spec,
        ["cluster", "nodePortRange"],
        "{ports} includes the API server's port {port}; move one of them"
    );
    Ok(())
}

fn dns_address(spec: &Spec) -> Result<()> {
    let cluster = &spec.cluster;
    let (Some(dns), Some(subnet)) = (&cluster.dns.address, cluster.service_subnet.first()) else {
        return Ok(());
    };
    let keys = ["cluster", "dns", "address"];
    require!(
        Some(dns.0) != nth_address(subnet, 1),
        spec,
        keys,
        "{dns} is the address of the API's own Service; choose another"
    );
    require!(
        !cluster.dns.coredns || (subnet.0.contains(&dns.0) && dns.0 != subnet.0.network()),
        spec,
        keys,
        "CoreDNS cannot have {dns}, which is outside the first service subnet; choose an address inside it"
    );
    Ok(())
}

fn endpoint(spec: &Spec) -> Result<()> {
    let address =
        (spec.cluster.endpoint.as_ref()).and_then(|endpoint| endpoint.host.parse::<IpAddr>().ok());
    for Subnet(pods) in spec.cluster.pod_subnet.iter() {
        require!(
            !address.is_some_and(|address| pods.contains(&address)),
            spec,
            ["cluster", "endpoint"],
            "it lies in the pod subnet {pods}; move one of them"
        );
    }
    Ok(())
}

/// Refuses a gateway in one of the cluster's subnets, where the node would look for it among the pods
/// and Services.
fn own_network(spec: &Spec, name: &str, node: &NodeSpec) -> Result<()> {
    let gateways: Vec<_> = node
        .network
        .iter()
        .flat_map(|network| network.links())
        .flat_map(|link| link.gateway.0)
        .collect();
    for (gateway, Subnet(subnet)) in gateways
        .iter()
        .flat_map(|gateway| subnets(spec).map(move |net| (gateway, net)))
    {
        require!(
            !subnet.contains(&gateway.0),
            spec,
            ["nodes", name, "network", "gateway"],
            "{gateway} lies in the cluster's subnet {subnet}; move the pod or service subnet"
        );
    }
    Ok(())
}

pub(super) fn subnets(spec: &Spec) -> impl Iterator<Item = &Subnet> {
    (spec.cluster.service_subnet.iter()).chain(spec.cluster.pod_subnet.iter())
}

fn family(address: IpAddr) -> &'static str {
    if address.is_ipv6() { "IPv6" } else { "IPv4" }
}

fn service_subnet_size(spec: &Spec, subnet: &IpNet) -> Result<()> {
    let version = &spec.kubernetes.version;
    // Without the gates, the API server allocates from at most 2^20 addresses.
    let shortest = subnet.max_prefix_len() - 20;
    let is_on = |name: &str| {
        let stated = spec.cluster.feature_gates.get(&Name(name.into())).copied();
        stated.or(FeatureGate::find(name, version.minor).map(|gate| gate.is_on))
    };
    // After 1.34, a gate that no longer exists is permanently on.
    let is_allowed =
        (LARGE_SUBNET_GATES.iter()).all(|gate| is_on(gate).unwrap_or(version.minor > 34));
    require!(
        subnet.prefix_len() >= shortest || is_allowed,
        spec,
        SERVICES,
        "{subnet} is too large for the API server of {version}, unless the feature gates {} are on; use /{shortest} or longer",
        LARGE_SUBNET_GATES.join(" and ")
    );
    Ok(())
}

fn pod_subnet_size(spec: &Spec, subnet: &IpNet) -> Result<()> {
    let (key, prefix) = match subnet {
        IpNet::V4(_) => ("nodePrefixIpv4", spec.cluster.node_prefix_ipv4),
        IpNet::V6(_) => ("nodePrefixIpv6", spec.cluster.node_prefix_ipv6),
    };
    // A node's range needs at least four addresses.
    let longest = subnet.max_prefix_len() - 2;
    require!(
        prefix <= longest,
        spec,
        ["cluster", key],
        "/{prefix} leaves no room for pods; use /{longest} or shorter"
    );
    let bits = prefix.checked_sub(subnet.prefix_len());
    require!(
        subnet.addr().is_ipv4() || bits.is_none_or(|bits| bits <= 16),
        spec,
        PODS,
        "the controller manager splits an IPv6 subnet into at most 65,536 ranges; narrow {subnet}, or shorten cluster.{key}"
    );
    let ranges = bits.map_or(0, |bits| 1_u64 << bits);
    let nodes = spec.nodes.len();
    require!(
        ranges >= nodes as u64 || spec.kubernetes.bootstrap == Bootstrap::Kubeadm,
        spec,
        PODS,
        "{subnet} is too small: it has {ranges} ranges of /{prefix} for {nodes} nodes; widen it, or lengthen cluster.{key}"
    );
    Ok(())
}

fn node_addresses(spec: &Spec) -> impl Iterator<Item = Result<()>> {
    let mut owners = HashMap::new();
    let nodes = spec.nodes.iter().filter(|(_, node)| !node.is_generic());
    nodes.map(move |(name, node)| {
        let keys = ["nodes", name, "address"];
        let (ipv6, ipv4): (Vec<_>, Vec<_>) =
            node.address.iter().map(|a| a.0).partition(IpAddr::is_ipv6);
        require!(
            ipv4.len() <= 1 && ipv6.len() <= 1,
            spec,
            keys,
            "give one address, or one IPv4 and one IPv6 address"
        );
        let (primary, secondary) = if is_primarily_ipv6(spec) {
            (ipv6, ipv4)
        } else {
            (ipv4, ipv6)
        };
        require!(
            !primary.is_empty() && (secondary.is_empty() || spec.cluster.service_subnet.len() > 1),
            spec,
            keys,
            "its IP families do not fit cluster.serviceSubnet: a node needs an address in the family of the first subnet, and may also have one in the family of the second subnet"
        );
        for address in primary.into_iter().chain(secondary) {
            if let Some(subnet) = subnets(spec).find(|subnet| subnet.0.contains(&address)) {
                let message = format!(
                    "{address} overlaps the cluster's subnet {subnet}; move the pod or service subnet"
                );
                return Err(spec.fault(&keys, message));
            }
            if let Some(other) = owners.insert(address, name) {
                return Err(spec.fault(
                    &keys,
                    format!("node {other} has {address} too; give each node its own"),
                ));
            }
        }
        Ok(())
    })
}
