//! Subnets, ports and addresses.

use std::collections::HashMap;
use std::net::IpAddr;

use anyhow::Result;
use ipnet::IpNet;

use super::require;
use crate::node::cluster::is_primarily_ipv6;
use crate::release::rules;
use crate::spec::{Bootstrap, Spec};
use crate::values::Subnet;

const SERVICES: [&str; 2] = ["cluster", "serviceSubnet"];
const PODS: [&str; 2] = ["cluster", "podSubnet"];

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
        "its families must be those of cluster.serviceSubnet, in the same order: {}",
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
    let ports = cluster.node_port_range;
    require!(
        cluster.api_port > 0,
        spec,
        ["cluster", "apiPort"],
        "0 is not a port; use 1 to 65535"
    );
    require!(
        !(ports.0..=ports.1).contains(&cluster.api_port),
        spec,
        ["cluster", "nodePortRange"],
        "{ports} holds the API server's port {}; move one of them",
        cluster.api_port
    );
    if let Some(dns) = cluster.dns.address.as_ref().filter(|_| cluster.dns.coredns) {
        require!(
            cluster
                .service_subnet
                .first()
                .is_some_and(|subnet| subnet.0.contains(&dns.0)),
            spec,
            ["cluster", "dns", "address"],
            "CoreDNS cannot have {dns}, which is outside the first service subnet; choose an address inside it"
        );
    }
    node_addresses(spec)
}

fn family(address: IpAddr) -> &'static str {
    if address.is_ipv6() { "IPv6" } else { "IPv4" }
}

fn service_subnet_size(spec: &Spec, subnet: &IpNet) -> Result<()> {
    let shortest = subnet.max_prefix_len() - 20;
    require!(
        subnet.prefix_len() >= shortest
            || rules::LARGE_SERVICE_SUBNET
                .span
                .contains(&spec.kubernetes.version),
        spec,
        SERVICES,
        "{subnet} is too large for the API server of {}; use /{shortest} or longer",
        spec.kubernetes.version
    );
    Ok(())
}

fn pod_subnet_size(spec: &Spec, subnet: &IpNet) -> Result<()> {
    let (key, prefix) = match subnet {
        IpNet::V4(_) => ("nodePrefixIpv4", spec.cluster.node_prefix_ipv4),
        IpNet::V6(_) => ("nodePrefixIpv6", spec.cluster.node_prefix_ipv6),
    };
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
        "the controller manager cuts an IPv6 subnet into at most 65,536 ranges; narrow {subnet}, or shorten cluster.{key}"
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

fn node_addresses(spec: &Spec) -> Result<()> {
    let cluster = &spec.cluster;
    let mut owners = HashMap::new();
    for (name, node) in spec.nodes.iter().filter(|(_, node)| !node.is_generic()) {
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
            !primary.is_empty() && (secondary.is_empty() || cluster.service_subnet.len() > 1),
            spec,
            keys,
            "its families do not fit cluster.serviceSubnet: a node needs an address in the family of the first subnet, and may have one in that of a second"
        );
        for address in primary.into_iter().chain(secondary) {
            let mut subnets = cluster
                .service_subnet
                .iter()
                .chain(cluster.pod_subnet.iter());
            if let Some(subnet) = subnets.find(|subnet| subnet.0.contains(&address)) {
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
    }
    Ok(())
}
