//! Static addresses, or else DHCP as a last resort.

use anyhow::Result;
use nodebake_core::facts::{INTERFACES, NETWORK_SCRIPTS as SCRIPTS, RESOLVER};
use nodebake_core::plan::{Effect, OnChange};
use nodebake_core::platform::{InitSystem, NetworkManager, OsFamily};
use serde_json::json;

use super::devices::{Device, devices};
use super::system::forwards_ipv6;
use super::{install_script, interfaces};
use crate::node::Node;
use crate::node::steps::Entries;
use crate::node::steps::gate::conditions;
use crate::node::steps::when::LINUX;
use crate::node::steps::{Builder, Context, Gate, Step};
use crate::spec::Network;

/// The packages that bring a network manager, in either family.
const MANAGER_PACKAGES: [(NetworkManager, &str); 6] = [
    (NetworkManager::Networkd, "systemd-networkd"),
    (NetworkManager::Nm, "NetworkManager"),
    (NetworkManager::Nm, "network-manager"),
    (NetworkManager::Ifupdown, "ifupdown"),
    (NetworkManager::Ifupdown, "ifupdown2"),
    (NetworkManager::NetworkScripts, "network-scripts"),
];

conditions! {
    HAS_NETWORK: "`network` set", |node| node.spec.network.is_some();
    ROUTER_UNDER_IFUPDOWN: "ifupdown, and IPv6 or kubeadm bootstrap", |node| forwards_ipv6(node) && may_use_ifupdown(node);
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
    Step {
        name: "accept-ra",
        summary: "Hooks that keep ifupdown's interfaces listening to IPv6 routers while the node forwards",
        tags: &["network"],
        gate: Gate::when(&[LINUX, ROUTER_UNDER_IFUPDOWN]),
        run: accept_ra,
    },
];

/// Whether ifupdown may bring up an interface. It leaves router advertisements to the kernel, which the other managers do not.
fn may_use_ifupdown(node: &Node) -> bool {
    match (node.base.known(), &node.spec.network) {
        (Some(facts), _)
            if facts
                .installed_network_managers
                .contains(&NetworkManager::Ifupdown) =>
        {
            true
        }
        (_, Some(network)) => manager(node, network) == NetworkManager::Ifupdown,
        (None, None) => node.os_family == OsFamily::Debian && node.cluster.has_ipv6(),
        (Some(_), None) => false,
    }
}

/// A sysctl for all interfaces would also let a pod pose as the node's router, so only ifupdown's interfaces get the setting.
fn accept_ra(cx: &Context, out: &mut Builder) -> Result<()> {
    const SCRIPT: &str = "nodebake-accept-ra";
    let out = &mut out.on_change(OnChange::NOTHING);
    // The kernel asks for a router only as the link comes up, and ifupdown's `dhcp` method sets the value again after that.
    for phase in ["pre-up", "up"] {
        let path = format!("/etc/network/if-{phase}.d/{SCRIPT}");
        out.file(path, 0o755, cx.templates.script(SCRIPT)?)?;
    }
    Ok(())
}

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
    let manager = settled_manager(cx, network)?;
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
    if let Some(unit) = unit_to_enable(node, manager) {
        out.link(
            format!("/etc/systemd/system/multi-user.target.wants/{unit}"),
            format!("/lib/systemd/system/{unit}"),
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

/// The manager that will read the node's settings. It fails if there is none, as the node would then have no network.
fn settled_manager(cx: &Context, network: &Network) -> Result<NetworkManager> {
    let node = cx.node;
    let chosen = manager(node, network);
    let Some(facts) = node.base.known() else {
        return Ok(chosen);
    };
    let will_come = |manager: NetworkManager| {
        let mut rows = MANAGER_PACKAGES
            .iter()
            .filter(|(of_row, _)| *of_row == manager);
        rows.any(|(_, name)| node.wants_package(name) || cx.user_files.package(name).is_some())
    };
    if facts.installed_network_managers.contains(&chosen) || will_come(chosen) {
        return Ok(chosen);
    }
    if network.manager.is_some() {
        cx.warn(node.warning(
            &["network", "manager"],
            format!("the base has no {chosen} that can start, so the node may have no network"),
            "install it with osPackages.install, or name a manager that the base has",
        ));
        return Ok(chosen);
    }
    let mut managers = MANAGER_PACKAGES.iter().map(|(manager, _)| *manager);
    managers.find(|manager| will_come(*manager)).ok_or_else(|| {
        let message = "the base has none of systemd-networkd, NetworkManager, ifupdown and network-scripts, so nothing would apply this; add one to osPackages.install, or remove this and configure the base's own manager with `files`";
        node.fault(&["network"], message)
    })
}

fn unit_to_enable(node: &Node, manager: NetworkManager) -> Option<&'static str> {
    let is_off = node.init_system == InitSystem::Systemd
        && node
            .base
            .known()
            .is_some_and(|facts| !facts.starts_network_manager_service);
    match manager {
        NetworkManager::Networkd => Some("systemd-networkd.service"),
        NetworkManager::Nm => is_off.then_some("NetworkManager.service"),
        NetworkManager::Ifupdown | NetworkManager::NetworkScripts => None,
    }
}
