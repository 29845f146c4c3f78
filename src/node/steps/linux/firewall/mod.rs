//! Opens the node's ports in the base's firewall, and reports what cannot be opened.

mod firewalld;
mod openings;
mod ufw;

use anyhow::Result;
use nodebake_core::facts::BaseFacts;
use nodebake_core::facts::firewall::UFW_HOOK;

use crate::node::Node;
use crate::node::steps::gate::conditions;
use crate::node::steps::when::LINUX;
use crate::node::steps::{Builder, Context, Gate, Step};
use crate::spec::FirewallManager::{Firewalld, Ufw};

const TAGS: &[&str] = &["network", "firewall"];

conditions! {
    FIREWALLD: "firewalld", |node| node.opens_ports_in(Firewalld);
    UFW: "ufw, with no `after.init` of its own", |node| node.opens_ports_in(Ufw) && !has_own_ufw_hook(node);
}

pub const STEPS: &[Step] = &[
    Step {
        name: "firewalld",
        summary: "Two policies, which open the node's ports and forward the traffic of pods",
        tags: TAGS,
        gate: Gate::when(&[LINUX, FIREWALLD]),
        run: firewalld::write,
    },
    Step {
        name: "ufw",
        summary: "`/etc/ufw/after.init`, which opens the node's ports and forwards the traffic of pods",
        tags: TAGS,
        gate: Gate::when(&[LINUX, UFW]),
        run: ufw::write,
    },
    Step {
        name: "firewall-limits",
        summary: "Warns of the traffic that a firewall will still block",
        tags: TAGS,
        gate: Gate::when(&[LINUX]),
        run: warn,
    },
];

fn has_own_ufw_hook(node: &Node) -> bool {
    let mut paths = node.spec.files.iter().map(|file| file.path.0.as_str());
    paths.any(|path| path == UFW_HOOK)
        || node
            .base
            .known()
            .is_some_and(|facts| facts.firewalls.has_ufw_hook)
}

fn warn(cx: &Context, _: &mut Builder) -> Result<()> {
    let node = cx.node;
    if matches!(node.base, BaseFacts::Unknown) {
        return Ok(());
    }
    for obstacle in obstacles(node) {
        let traffic = openings::all_traffic(node);
        let traffic: Vec<_> = traffic.iter().map(ToString::to_string).collect();
        let remedy = format!(
            "accept {} there, forward the traffic from and to the pod subnet, and then set firewall.manager to none",
            traffic.join(", ")
        );
        let cause =
            format!("nodebake cannot open the node's ports in the firewall, because {obstacle}");
        cx.warn(node.warning(&["firewall"], cause, remedy));
    }
    if node.may_open_ports() {
        warn_of_gaps(cx);
    } else {
        warn_of_unused_settings(cx);
    }
    Ok(())
}

/// The reason why each firewall that will run cannot be opened.
fn obstacles(node: &Node) -> Vec<String> {
    let found = node.base.known().map(|facts| facts.firewalls.clone());
    let found = found.unwrap_or_default();
    let mut obstacles = Vec::new();
    if node.opens_ports_in(Firewalld) && found.has_old_firewalld {
        obstacles.push("the base's firewalld is older than 0.9".to_owned());
    }
    if node.opens_ports_in(Ufw) && has_own_ufw_hook(node) {
        obstacles.push(format!("ufw's {UFW_HOOK} is already in use"));
    }
    for manager in [Firewalld, Ufw] {
        if node.starts_firewall(manager) && node.may_open_ports() && !node.opens_ports_in(manager) {
            obstacles.push(format!(
                "the base starts {manager}, and firewall.manager names another firewall"
            ));
        }
    }
    if node.spec.firewall.manager.is_none() {
        let files = found.closed_rule_files.iter();
        obstacles.extend(files.map(|file| format!("the base loads fixed rules from {file}")));
    }
    obstacles
}

/// Warns of the traffic that the openings leave out.
fn warn_of_gaps(cx: &Context) {
    let node = cx.node;
    if openings::pod_subnets(node).is_empty() {
        cx.warn(node.cluster.spec.warning(
            &["cluster", "podSubnet"],
            "the firewall will not forward the traffic of pods, because only kubeadm's configuration knows their subnet",
            "give the same subnet here",
        ));
    }
    if openings::has_unknown_network(node) {
        cx.warn(node.warning(
            &["firewall", "ports"],
            "the firewall may block the pod network, because nodebake does not know what its add-on sends between nodes",
            "list that traffic here, such as [4789/udp], or give [] if there is none",
        ));
    }
    let drops_ipv6 = node
        .base
        .known()
        .is_some_and(|facts| facts.firewalls.ufw_drops_ipv6);
    if node.opens_ports_in(Ufw) && drops_ipv6 && node.cluster.has_ipv6() {
        cx.warn(node.warning(
            &["firewall"],
            "the cluster uses IPv6, which the base's ufw drops",
            "set IPV6=yes in the base's /etc/default/ufw",
        ));
    }
    warn_of_nodes_left_out(cx);
}

fn warn_of_nodes_left_out(cx: &Context) {
    let node = cx.node;
    let subnets = &node.spec.firewall.node_subnets;
    let mut nodes = node.cluster.spec.nodes.values();
    if subnets.is_empty()
        && nodes.any(|other| other.is_generic())
        && let Some(address) = openings::public_addresses(node).first()
    {
        cx.warn(node.warning(
            &["firewall", "nodeSubnets"],
            format!("{address} is a public address, and the firewall will block a clone that has one too"),
            "list the subnets of the cluster's nodes here",
        ));
    }
    let others = node.cluster.spec.nodes.values();
    let mut addresses = others.flat_map(|other| other.address.iter().map(|address| address.0));
    let left_out =
        addresses.find(|address| !subnets.iter().any(|subnet| subnet.0.contains(address)));
    if let Some(address) = left_out.filter(|_| !subnets.is_empty()) {
        cx.warn(node.warning(
            &["firewall", "nodeSubnets"],
            format!(
                "the firewall will block the node at {address}, which is in none of these subnets"
            ),
            "add its subnet",
        ));
    }
}

fn warn_of_unused_settings(cx: &Context) {
    let node = cx.node;
    let settings = &node.spec.firewall;
    let has_settings = !settings.node_subnets.is_empty() || settings.ports.is_some();
    if has_settings && settings.manager.is_none() {
        cx.warn(node.warning(
            &["firewall"],
            "this has no effect, because nodebake knows of no firewalld or ufw that the node starts",
            "name the firewall in firewall.manager, or set that to none",
        ));
    }
}
