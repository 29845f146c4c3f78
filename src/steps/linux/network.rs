//! A static address, or else DHCP as a last resort.

use std::net::IpAddr;

use anyhow::Result;
use ipnet::IpNet;
use serde_json::{Value, json};

use super::{install_unit, interfaces};
use crate::facts::{INTERFACES, NETWORK_SCRIPTS as SCRIPTS, RESOLVER};
use crate::node::Node;
use crate::platform::{InitSystem, NetworkManager, OsFamily};
use crate::spec::Network;
use crate::steps::gate::conditions;
use crate::steps::when::LINUX;
use crate::steps::{Builder, Context, Gate, Step};

const NM_PROFILE: &str = "/etc/NetworkManager/system-connections/nodebake.nmconnection";

conditions! {
    HAS_NETWORK: "`network` set", |node| node.spec.network.is_some();
    LEFT_TO_NETWORKD: "no `network`, on a base with systemd-networkd", |node| {
        let manager = node.base.known().and_then(|it| it.network_manager);
        node.spec.network.is_none() && manager == Some(NetworkManager::Networkd)
    };
}

pub const STEPS: &[Step] = &[
    Step {
        name: "static-address",
        summary: "One interface's addresses, routes and DNS servers",
        tags: &["network"],
        gate: Gate::when(&[LINUX, HAS_NETWORK]),
        run: static_address,
    },
    Step {
        name: "dhcp",
        summary: "A service that turns DHCP on, in a boot in which nothing else configures the network",
        tags: &["network"],
        gate: Gate::when(&[LINUX, LEFT_TO_NETWORKD]),
        run: dhcp,
    },
];

fn dhcp(cx: &Context, out: &mut Builder) -> Result<()> {
    let script = cx.node.layout.program("nodebake-dhcp");
    out.file(&script, 0o755, cx.render("nodebake-dhcp", json!({}))?)?;
    install_unit(cx, out, "nodebake-dhcp.service", json!({"script": script}))
}

fn static_address(cx: &Context, out: &mut Builder) -> Result<()> {
    let node = cx.node;
    let Some(network) = &node.spec.network else {
        return Ok(());
    };
    let is_given = |own: &IpAddr| network.addresses.iter().any(|it| it.0.addr() == *own);
    if let Some(address) = node.addresses.iter().find(|own| !is_given(own)) {
        cx.warn(node.warning(
            &["network", "addresses"],
            format!("the node's address {address} is not among them"),
            "add it, unless another interface has it",
        ));
    }
    let subnets = (node.shared().pod_subnet.iter()).chain(node.shared().service_subnet.iter());
    for subnet in subnets.map(|it| it.0) {
        let mut own = network.addresses.iter().map(|it| it.0.trunc());
        if let Some(lan) = own.find(|it| it.contains(&subnet) || subnet.contains(it)) {
            cx.warn(node.warning(
                &["network", "addresses"],
                format!("the network {lan} overlaps the cluster's subnet {subnet}, so machines in both cannot be reached"),
                "move the pod or service subnet",
            ));
        }
    }
    let interface = &network.interface;
    let families: Vec<_> = [false, true]
        .into_iter()
        .filter_map(|ipv6| family(node, network, ipv6))
        .collect();
    for gateway in network
        .gateway
        .iter()
        .filter(|it| is_off_subnet(network, it.0))
    {
        let mut own = network.addresses.iter().map(|it| it.0);
        if own.any(|it| {
            it.addr().is_ipv6() == gateway.0.is_ipv6() && it.prefix_len() < it.max_prefix_len()
        }) {
            cx.warn(node.warning(&["network", "gateway"], format!("{gateway} is in none of the interface's subnets, so it is taken to be on the link"), "check the gateway and the prefix length"));
        }
    }
    let manager = manager(node, network);
    let (path, mode, template) = match manager {
        // The first matching file wins, and netplan's and cloud-init's start with 10.
        NetworkManager::Networkd => (
            "/etc/systemd/network/05-nodebake.network",
            0o644,
            "nodebake.network",
        ),
        NetworkManager::Nm => (NM_PROFILE, 0o600, "nodebake.nmconnection"),
        NetworkManager::Ifupdown => (INTERFACES, 0o644, "interfaces"),
        NetworkManager::NetworkScripts => {
            (&*format!("{SCRIPTS}/ifcfg-{interface}"), 0o644, "ifcfg")
        }
    };
    let of_base = node.base.known().and_then(|it| it.settings.get(path));
    let (options, others) = match (of_base, manager) {
        (Some(text), NetworkManager::Ifupdown) => interfaces::of_ifupdown(text, interface),
        (Some(text), _) => (interfaces::of_network_scripts(text), Vec::new()),
        (None, _) => Default::default(),
    };
    let values = json!({
        "interface": interface, "families": families, "nameservers": network.nameservers,
        "options": options, "others": others,
    });
    out.file(path, mode, cx.render(template, values)?)?;
    if !network.nameservers.is_empty() && !passes_on_nameservers(node, manager) {
        let lines = network
            .nameservers
            .iter()
            .map(|it| format!("nameserver {it}\n"));
        out.file(RESOLVER, 0o644, String::from_iter(lines))?;
    }
    if manager == NetworkManager::Networkd {
        out.link(
            "/etc/systemd/system/multi-user.target.wants/systemd-networkd.service",
            "/lib/systemd/system/systemd-networkd.service",
        )?;
    }
    for (file, ipv6) in [("route", false), ("route6", true)] {
        let far_gateway = gateway(network, ipv6).filter(|it| is_off_subnet(network, *it));
        let routes = match (service_route(node, network, ipv6), far_gateway) {
            _ if manager != NetworkManager::NetworkScripts => continue,
            (Some(subnet), _) => format!("{subnet} dev {interface}\n"),
            (_, Some(gateway)) => {
                format!("{gateway} dev {interface}\ndefault via {gateway} dev {interface}\n")
            }
            (None, None) => continue,
        };
        out.file(format!("{SCRIPTS}/{file}-{interface}"), 0o644, routes)?;
    }
    out.file(
        "/etc/cloud/cloud.cfg.d/99-nodebake-network.cfg",
        0o644,
        "network: {config: disabled}\n",
    )
}

/// Whether something other than nodebake writes the resolver's file. Without a base, that is assumed.
fn passes_on_nameservers(node: &Node, manager: NetworkManager) -> bool {
    let is_a_file = (node.spec.files.iter()).any(|it| it.path.0.as_str() == RESOLVER);
    is_a_file
        || node.base.known().is_none_or(|base| match manager {
            NetworkManager::Networkd => base.systemd_resolved,
            NetworkManager::Ifupdown => base.systemd_resolved || base.has_program("resolvconf"),
            NetworkManager::Nm | NetworkManager::NetworkScripts => true,
        })
}

/// No route leads to such a gateway until one says that it is on the link.
fn is_off_subnet(network: &Network, gateway: IpAddr) -> bool {
    let is_link_local = matches!(gateway, IpAddr::V6(it) if it.is_unicast_link_local());
    !is_link_local && !network.addresses.iter().any(|it| it.0.contains(&gateway))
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
            "gateway": gateway(network, ipv6).filter(|it| !is_off_subnet(network, *it)),
            "far_gateway": gateway(network, ipv6).filter(|it| is_off_subnet(network, *it)),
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
