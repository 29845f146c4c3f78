//! A static address.

use std::net::IpAddr;

use anyhow::Result;
use ipnet::IpNet;
use serde_json::{Value, json};

use crate::node::Node;
use crate::platform::{InitSystem, NetworkManager, OsFamily};
use crate::spec::Network;
use crate::steps::gate::conditions;
use crate::steps::when::LINUX;
use crate::steps::{Builder, Context, Gate, Step};

const NM_PROFILE: &str = "/etc/NetworkManager/system-connections/nodebake.nmconnection";
const SCRIPTS: &str = "/etc/sysconfig/network-scripts";

conditions! {
    HAS_NETWORK: "`network` set", |node| node.spec.network.is_some();
}

pub const STEPS: &[Step] = &[Step {
    name: "static-address",
    summary: "One interface's addresses, routes and DNS servers",
    tags: &["network"],
    gate: Gate::when(&[LINUX, HAS_NETWORK]),
    run: static_address,
}];

fn static_address(cx: &Context, out: &mut Builder) -> Result<()> {
    let node = cx.node;
    let Some(network) = &node.spec.network else {
        return Ok(());
    };
    let is_given = |own: &IpAddr| network.addresses.iter().any(|it| it.0.addr() == *own);
    if let Some(address) = node.addresses.iter().find(|own| !is_given(own)) {
        cx.warn(format!(
            "{}: the node's address {address} is not among them",
            node.place(&["network", "addresses"])
        ));
    }
    let interface = &network.interface;
    let families: Vec<_> = [false, true]
        .into_iter()
        .filter_map(|ipv6| family(node, network, ipv6))
        .collect();
    let values =
        json!({"interface": interface, "families": families, "nameservers": network.nameservers});
    let manager = manager(node, network);
    let (path, mode, template) = match manager {
        // The first matching file wins, and netplan's and cloud-init's start with 10.
        NetworkManager::Networkd => (
            "/etc/systemd/network/05-nodebake.network",
            0o644,
            "nodebake.network",
        ),
        NetworkManager::Nm => (NM_PROFILE, 0o600, "nodebake.nmconnection"),
        NetworkManager::Ifupdown => ("/etc/network/interfaces", 0o644, "interfaces"),
        NetworkManager::NetworkScripts => {
            (&*format!("{SCRIPTS}/ifcfg-{interface}"), 0o644, "ifcfg")
        }
    };
    out.file(path, mode, cx.render(template, values)?)?;
    if manager == NetworkManager::Networkd {
        out.link(
            "/etc/systemd/system/multi-user.target.wants/systemd-networkd.service",
            "/lib/systemd/system/systemd-networkd.service",
        )?;
    }
    for (file, ipv6) in [("route", false), ("route6", true)] {
        if let (NetworkManager::NetworkScripts, Some(subnet)) =
            (manager, service_route(node, network, ipv6))
        {
            let route = format!("{subnet} dev {interface}\n");
            out.file(format!("{SCRIPTS}/{file}-{interface}"), 0o644, route)?;
        }
    }
    out.file(
        "/etc/cloud/cloud.cfg.d/99-nodebake-network.cfg",
        0o644,
        "network: {config: disabled}\n",
    )
}

fn manager(node: &Node, network: &Network) -> NetworkManager {
    let found = node.base.known().and_then(|it| it.network_manager);
    network
        .manager
        .or(found)
        .unwrap_or(match (node.init_system, node.os_family) {
            (InitSystem::Systemd, _) => NetworkManager::Networkd,
            (InitSystem::Sysvinit, OsFamily::Redhat) => NetworkManager::NetworkScripts,
            (InitSystem::Sysvinit, _) => NetworkManager::Ifupdown,
        })
}

fn family(node: &Node, network: &Network, ipv6: bool) -> Option<Value> {
    let addresses = network.addresses.iter().map(|address| address.0);
    let addresses = Vec::from_iter(addresses.filter(|net| net.addr().is_ipv6() == ipv6));
    let nameservers = network.nameservers.iter();
    let nameservers = Vec::from_iter(nameservers.filter(|it| it.0.is_ipv6() == ipv6));
    (!addresses.is_empty()).then(|| {
        json!({
            "ipv6": ipv6,
            "addresses": addresses,
            "gateway": gateway(network, ipv6),
            "service_route": service_route(node, network, ipv6),
            "nameservers": nameservers,
        })
    })
}

fn gateway(network: &Network, ipv6: bool) -> Option<IpAddr> {
    let mut gateways = network.gateway.iter().map(|gateway| gateway.0);
    gateways.find(|gateway| gateway.is_ipv6() == ipv6)
}

/// With no default route, the kernel refuses a Service's address before kube-proxy can translate it.
fn service_route(node: &Node, network: &Network, ipv6: bool) -> Option<IpNet> {
    let mut subnets = node.shared().service_subnet.iter().map(|subnet| subnet.0);
    let subnet = subnets.find(|net| net.addr().is_ipv6() == ipv6);
    subnet.filter(|_| gateway(network, ipv6).is_none())
}
