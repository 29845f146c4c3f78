//! The floating address, interfaces, logins and disks.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use nodebake_core::error::Faults;

use super::networks::subnets;
use super::requirement::require;
use crate::spec::{Bootstrap, Link, NodeSpec, Spec};

/// The system uses these folders before any further disk is mounted.
const IN_USE_BELOW: [&str; 10] = [
    "/bin", "/boot", "/dev", "/etc", "/lib", "/proc", "/run", "/sbin", "/sys", "/usr",
];
/// The system uses these folders too, but a disk may be mounted below them.
const IN_USE: [&str; 3] = ["/tmp", "/var/lib/systemd", "/var/log"];

pub fn vip(spec: &Spec) -> Result<()> {
    let Some(address) = spec.cluster.vip.as_ref().map(|vip| vip.address.0) else {
        return Ok(());
    };
    let keys = ["cluster", "vip", "address"];
    for (name, node) in &spec.nodes {
        let links = node.network.iter().flat_map(|network| network.links());
        let mut own = links
            .flat_map(|link| link.addresses.0)
            .map(|subnet| subnet.0.addr());
        require!(
            node.address.iter().all(|listed| listed.0 != address)
                && own.all(|listed| listed != address),
            spec,
            keys,
            "{address} is the address of the node {name}; choose one that no machine has"
        );
        require!(
            !node.is_control_plane()
                || node.is_generic()
                || node
                    .address
                    .iter()
                    .any(|listed| listed.0.is_ipv6() == address.is_ipv6()),
            spec,
            keys,
            "the node {name} has no address of this IP family, and so could not hold the virtual IP; choose an address on the control plane's segment"
        );
    }
    for subnet in subnets(spec) {
        require!(
            !subnet.0.contains(&address),
            spec,
            keys,
            "{address} lies in the cluster's subnet {subnet}; choose one on the control plane's segment"
        );
    }
    require!(
        spec.nodes.values().any(NodeSpec::is_control_plane),
        spec,
        ["cluster", "vip"],
        "only a control-plane node can hold the virtual IP, and the spec has none; give a node that role, or use cluster.endpoint"
    );
    Ok(())
}

pub fn of_node(spec: &Spec, name: &str, node: &NodeSpec) -> Result<()> {
    let checks = [users, proxy, disks, network];
    Faults::gather(checks.map(|check| check(spec, name, node))).map(drop)
}

fn users(spec: &Spec, name: &str, node: &NodeSpec) -> Result<()> {
    let mut uids = BTreeSet::from([0, node.user.uid]);
    for (user, login) in &node.users {
        let at = |key| ["nodes", name, "users", user, key];
        require!(
            &**user != "kube" && node.sysprep.user.iter().all(|removed| removed.0 != user.0),
            spec,
            ["nodes", name, "users", user],
            "this is nodebake's own account, or one that sysprep.user removes; choose another name"
        );
        require!(
            !login.ssh_password || login.password_hash.is_some(),
            spec,
            at("sshPassword"),
            "this user has no password; set passwordHash too"
        );
        require!(
            login.uid.is_none_or(|uid| uids.insert(uid)),
            spec,
            at("uid"),
            "another user has this uid; choose another"
        );
    }
    Ok(())
}

fn proxy(spec: &Spec, name: &str, node: &NodeSpec) -> Result<()> {
    require!(
        node.proxy
            .as_ref()
            .is_none_or(|proxy| proxy.urls().next().is_some()),
        spec,
        ["nodes", name, "proxy"],
        "it names no proxy; set `https`, `http` or both"
    );
    Ok(())
}

fn disks(spec: &Spec, name: &str, node: &NodeSpec) -> Result<()> {
    let has_etcd = node.is_control_plane() && spec.kubernetes.bootstrap == Bootstrap::Static;
    let data_disk = node.data_disk.iter().filter(|_| has_etcd);
    let mut devices: BTreeSet<_> = data_disk.map(|disk| &disk.device).collect();
    let mut mounts = BTreeSet::new();
    for (index, disk) in node.disks.iter().enumerate() {
        let index = index.to_string();
        let mount = Path::new(&*disk.mount);
        let at = |key| ["nodes", name, "disks", &index, key];
        let holds = |path: &str| Path::new(path).starts_with(mount);
        require!(
            devices.insert(&disk.device),
            spec,
            at("device"),
            "this disk is named twice; use a separate disk for each purpose"
        );
        require!(
            mounts.insert(mount),
            spec,
            at("mount"),
            "another disk is mounted here; choose another folder"
        );
        require!(
            !IN_USE_BELOW.iter().any(|dir| mount.starts_with(dir))
                && !IN_USE.into_iter().chain([&*node.paths.bin]).any(holds),
            spec,
            at("mount"),
            "the system uses this folder before the disk is mounted; choose one such as /var/lib/containerd, or partition the base"
        );
        require!(
            !has_etcd || !holds(&spec.cluster.etcd.data_dir),
            spec,
            at("mount"),
            "this folder holds etcd's data, whose disk must be verified as this member's own; use dataDisk"
        );
    }
    Ok(())
}

fn network(spec: &Spec, name: &str, node: &NodeSpec) -> Result<()> {
    let links: Vec<_> = node
        .network
        .iter()
        .flat_map(|network| network.links())
        .collect();
    for (index, link) in links.iter().enumerate() {
        if let Some((key, message)) = link_fault(link, &links[..index], &links) {
            let other = index.checked_sub(1).map(|position| position.to_string());
            let below = other.iter().flat_map(|position| ["others", position]);
            let keys = ["nodes", name, "network"]
                .into_iter()
                .chain(below)
                .chain([key]);
            return Err(spec.fault(&keys.collect::<Vec<_>>(), message));
        }
    }
    Ok(())
}

/// Returns the key of the link's first invalid setting, and the message for it.
fn link_fault(link: &Link, earlier: &[Link], all: &[Link]) -> Option<(&'static str, &'static str)> {
    let has_family = |is_ipv6| {
        link.addresses
            .iter()
            .any(|address| address.0.addr().is_ipv6() == is_ipv6)
    };
    let members = || {
        all.iter()
            .flat_map(|other| &other.bond)
            .flat_map(|bond| &bond.interfaces)
    };
    let own = link.bond.iter().flat_map(|bond| &bond.interfaces);
    let is_duplicate = |other: &Link| {
        other.vlan == link.vlan && (other.vlan.is_some() || other.interface == link.interface)
    };
    let is_other_bond = |other: &Link| {
        other.interface == link.interface && other.bond.is_some() && other.bond != link.bond
    };
    let has_its_gateway = |other: &Link| {
        other.gateway.iter().any(|theirs| {
            link.gateway
                .iter()
                .any(|own| own.0.is_ipv6() == theirs.0.is_ipv6())
        })
    };
    let is_routable = |route: &crate::spec::Route| {
        let is_ipv6 = route.to.0.addr().is_ipv6();
        has_family(is_ipv6)
            && route
                .via
                .as_ref()
                .is_none_or(|via| via.0.is_ipv6() == is_ipv6)
    };
    #[rustfmt::skip]
    let faults = [
        (link.vlan.is_some_and(|vlan| !(1..=4094).contains(&vlan)), "vlan", "a VLAN ID is from 1 to 4094"),
        (link.mtu.is_some_and(|mtu| mtu < if has_family(true) { 1280 } else { 576 }), "mtu", "this is too small; give at least 576, or 1280 with IPv6"),
        (earlier.iter().any(is_duplicate), "interface", "this interface or VLAN is described twice; put its addresses in one place"),
        (members().any(|member| *member == link.interface), "interface", "this interface is part of a bond; give the addresses to the bond"),
        (link.bond.is_some() && (link.interface.mac().is_some() || link.interface.0.len() > 15), "interface", "a bond needs a name of up to 15 characters, such as bond0"),
        (link.bond.as_ref().is_some_and(|bond| bond.interfaces.is_empty()), "bond", "it has no interfaces; list them"),
        (link.bond.is_some() && earlier.iter().any(is_other_bond), "bond", "this bond is described above; leave `bond` out here"),
        (earlier.iter().filter(|other| other.interface != link.interface).flat_map(|other| &other.bond).any(|bond| own.clone().any(|own| bond.interfaces.contains(own))), "bond", "one of its interfaces is in another bond too; take it out of one"),
        (earlier.iter().any(has_its_gateway), "gateway", "another interface has the default route for this IP family; use `routes`, with a metric"),
        (!link.routes.iter().all(is_routable), "routes", "a route, its next hop and one of the interface's addresses must be of the same IP family"),
    ];
    faults
        .into_iter()
        .find(|(is_fault, _, _)| *is_fault)
        .map(|(_, key, why)| (key, why))
}
