//! Addresses that follow from the spec's subnets.

use std::net::IpAddr;

use nodebake_core::values::Subnet;

use crate::spec::{NodeSpec, Spec};

pub(super) fn is_primarily_ipv6(spec: &Spec) -> bool {
    spec.cluster
        .service_subnet
        .first()
        .is_some_and(|subnet| subnet.0.addr().is_ipv6())
}

/// The node's addresses, the cluster's primary family first.
pub(super) fn addresses(spec: &Spec, node: &NodeSpec) -> Vec<IpAddr> {
    let mut addresses: Vec<_> = node.address.iter().map(|address| address.0).collect();
    addresses.sort_by_key(|address| address.is_ipv6() != is_primarily_ipv6(spec));
    addresses
}

/// Returns the address at `offset` from the start of the subnet, if the subnet is large enough.
pub(super) fn nth_address(subnet: &Subnet, offset: u32) -> Option<IpAddr> {
    let address = match subnet.0.network() {
        IpAddr::V4(first) => IpAddr::V4(u32::from(first).checked_add(offset)?.into()),
        IpAddr::V6(first) => IpAddr::V6(u128::from(first).checked_add(offset.into())?.into()),
    };
    subnet.0.contains(&address).then_some(address)
}
