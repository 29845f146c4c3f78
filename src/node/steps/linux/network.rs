//! Static addresses, or else DHCP as a last resort.

use anyhow::Result;
use nodebake_core::facts::{INTERFACES, NETWORK_SCRIPTS as SCRIPTS, RESOLVER};
use nodebake_core::plan::{Effect, OnChange};
use nodebake_core::platform::{InitSystem, NetworkManager, OsFamily};
use serde_json::json;

use super::devices::{Device, devices};
use super::{install_script, interfaces};
use crate::node::Node;
use crate::node::steps::Entries;
use crate::node::steps::gate::conditions;
use crate::node::steps::when::LINUX;
use crate::node::steps::{Builder, Context, Gate, Step};
use crate::spec::Network;

conditions! {
    HAS_NETWORK: "`network` set", |node| node.spec.network.is_some();
    LEFT_TO_NETWORKD: "no `network`, on a base with systemd-networkd", |node| {
        let manager = node.base.known().and_then(|facts| facts.network_manager);
        node.spec.network.is_none() && manager == Some(NetworkManager::Networkd)
    };
}

pub const STEPS: &[Step] = &[
    Step {
        name: "static-address",
        summary: "Interfaces, bonds and VLANs, with their addresses, routes and DNS servers",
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
    install_script(cx, &mut out.on_change(OnChange::NOTHING), "nodebake-dhcp")
}

fn static_address(cx: &Context, out: &mut Builder) -> Result<()> {
    let out = &mut out.on_change(Effect::Reboot);
    let node = cx.node;
    let Some(network) = &node.spec.network else {
        return Ok(());
    };
    let devices = devices(node, network);
    let manager = manager(node, network);
    warn_of_addresses(cx, &devices);
    for device in &devices {
        match manager {
            NetworkManager::Networkd => by_networkd(cx, out, device)?,
            NetworkManager::Nm => {
                let stem = &device.stem;
                let path = format!("/etc/NetworkManager/system-connections/{stem}.nmconnection");
                out.file(
                    path,
                    0o600,
                    cx.render("nodebake.nmconnection", json!(device))?,
                )?
            }
            _ if devices.len() > 1 || device.is_mac => {
                let message = format!(
                    "through {manager} nodebake configures only one interface, by its name; set `manager` to networkd or network-manager"
                );
                return Err(node.fault(&["network"], message));
            }
            NetworkManager::Ifupdown | NetworkManager::NetworkScripts => {
                by_scripts(cx, out, device, manager)?
            }
        }
    }
    if !network.nameservers.is_empty() && !passes_on_nameservers(node, manager) {
        let lines = network
            .nameservers
            .iter()
            .map(|server| format!("nameserver {server}\n"));
        out.on_change(OnChange::NOTHING)
            .file(RESOLVER, 0o644, lines.collect::<String>())?;
    }
    if manager == NetworkManager::Networkd {
        out.link(
            "/etc/systemd/system/multi-user.target.wants/systemd-networkd.service",
            "/lib/systemd/system/systemd-networkd.service",
        )?;
    }
    out.file(
        "/etc/cloud/cloud.cfg.d/99-nodebake-network.cfg",
        0o644,
        "network: {config: disabled}\n",
    )
}

pub fn warn_of_addresses(cx: &Context, devices: &[Device]) {
    let node = cx.node;
    let families = || devices.iter().flat_map(|device| &device.families);
    let own = || families().flat_map(|family| &family.addresses);
    if let Some(address) = node
        .addresses
        .iter()
        .find(|address| own().all(|own| own.addr() != **address))
    {
        cx.warn(node.warning(
            &["network", "addresses"],
            format!("the node's address {address} is not among these addresses"),
            "add it, unless another interface has it",
        ));
    }
    super::lan::check_overlaps(cx, devices);
    let in_subnets = families().filter(|family| {
        family
            .addresses
            .iter()
            .any(|address| address.prefix_len() < address.max_prefix_len())
    });
    for gateway in in_subnets.filter_map(|family| family.far_gateway) {
        let cause = format!(
            "{gateway} is in none of the interface's subnets, so it is assumed to be on the link"
        );
        cx.warn(node.warning(
            &["network", "gateway"],
            cause,
            "check the gateway and the prefix length",
        ));
    }
}

fn by_networkd(cx: &Context, out: &mut Entries, device: &Device) -> Result<()> {
    let stem = &device.stem;
    let values = json!(device);
    // The first matching file wins, and netplan's and cloud-init's start with 10.
    let path = format!("/etc/systemd/network/05-{stem}");
    if device.mode.is_some() || device.vlan.is_some() {
        out.file(
            format!("{path}.netdev"),
            0o644,
            cx.render("nodebake.netdev", values.clone())?,
        )?;
    }
    out.file(
        format!("{path}.network"),
        0o644,
        cx.render("nodebake.network", values)?,
    )
}

/// ifupdown and network-scripts each have one file that nodebake replaces, keeping its other settings.
fn by_scripts(
    cx: &Context,
    out: &mut Entries,
    device: &Device,
    manager: NetworkManager,
) -> Result<()> {
    let interface = &device.interface;
    let is_ifupdown = manager == NetworkManager::Ifupdown;
    let (path, template) = if is_ifupdown {
        (INTERFACES.to_owned(), "interfaces")
    } else {
        (format!("{SCRIPTS}/ifcfg-{interface}"), "ifcfg")
    };
    let (mut options, others) = match cx
        .node
        .base
        .known()
        .and_then(|facts| facts.settings.get(&path))
    {
        Some(text) if is_ifupdown => interfaces::of_ifupdown(text, interface),
        Some(text) => (interfaces::of_network_scripts(text), Vec::new()),
        None => Default::default(),
    };
    if let Some(mtu) = device.mtu {
        options.retain(|option| !option.to_lowercase().starts_with("mtu"));
        options.push(if is_ifupdown {
            format!("mtu {mtu}")
        } else {
            format!("MTU={mtu}")
        });
    }
    let mut values = json!(device);
    values["options"] = options.into();
    values["others"] = others.into();
    out.file(path, 0o644, cx.render(template, values)?)?;
    for family in device.families.iter().filter(|_| !is_ifupdown) {
        let text = cx.render("route", json!({"interface": interface, "family": family}))?;
        if !text.is_empty() {
            let name = if family.ipv6 { "route6" } else { "route" };
            out.file(format!("{SCRIPTS}/{name}-{interface}"), 0o644, text)?;
        }
    }
    Ok(())
}

/// Whether something other than nodebake writes the resolver's file. Without a base, that is assumed.
fn passes_on_nameservers(node: &Node, manager: NetworkManager) -> bool {
    let is_a_file = (node.spec.files.iter()).any(|file| file.path.0.as_str() == RESOLVER);
    is_a_file
        || node.base.known().is_none_or(|base| match manager {
            NetworkManager::Networkd => base.systemd_resolved,
            NetworkManager::Ifupdown => base.systemd_resolved || base.has_program("resolvconf"),
            NetworkManager::Nm | NetworkManager::NetworkScripts => true,
        })
}

fn manager(node: &Node, network: &Network) -> NetworkManager {
    let found = node.base.known().and_then(|facts| facts.network_manager);
    network
        .manager
        .or(found)
        .unwrap_or(match (node.init_system, node.os_family) {
            (InitSystem::Systemd, _) => NetworkManager::Networkd,
            (InitSystem::Sysvinit, OsFamily::Redhat) => NetworkManager::NetworkScripts,
            (InitSystem::Sysvinit, _) => NetworkManager::Ifupdown,
        })
}
