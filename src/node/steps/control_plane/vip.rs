//! The floating address, by keepalived.

use std::net::IpAddr;

use anyhow::Result;
use nodebake_core::digest::Digest;
use nodebake_core::plan::Effect;
use nodebake_core::platform::InitSystem;

use crate::node::provider::Platform;
use crate::node::steps::base::program_path;
use crate::node::steps::gate::conditions;
use crate::node::steps::linux::install_script;
use crate::node::steps::script::ScriptSettings;
use crate::node::steps::when::CONTROL_PLANE;
use crate::node::steps::{Builder, Context, Gate, Step};
use crate::spec::Vip;

const SCRIPT: &str = "nodebake-vip";

conditions! {
    VIP: "`cluster.vip`", |node| node.cluster_settings().vip.is_some();
}

pub const STEPS: &[Step] = &[Step {
    name: "vip",
    summary: "`nodebake-vip`, which has keepalived hold the address while this node's API server is ready",
    tags: &["control-plane"],
    gate: Gate::when(&[CONTROL_PLANE, VIP]),
    run: vip,
}];

fn vip(cx: &Context, out: &mut Builder) -> Result<()> {
    let out = &mut out.on_change(Effect::restart_service(SCRIPT));
    let node = cx.node;
    let Some(vip) = &node.cluster_settings().vip else {
        return Ok(());
    };
    let address = vip.address.0;
    let links = node.spec.network.as_ref().map(|network| network.links());
    if links.is_some_and(|links| {
        !links
            .iter()
            .flat_map(|link| link.addresses.iter())
            .any(|subnet| subnet.0.contains(&address))
    }) {
        cx.warn(node.cluster.spec.warning(
            &["cluster", "vip", "address"],
            format!(
                "{address} is in none of the subnets of {}, so other machines may not reach it",
                node.name
            ),
            "choose an address on the control plane's segment",
        ));
    }
    if let Some(provider) = node.spec.provider
        && !Platform::of(provider).passes_pod_addresses
    {
        cx.warn(node.cluster.spec.warning(
            &["cluster", "vip"],
            format!("by default, the network of {provider} delivers nothing to an address that a machine takes by itself"),
            "use the platform's load balancer as cluster.endpoint, or allow the address on each control-plane node's port",
        ));
    }
    if node.init_system == InitSystem::Sysvinit {
        let message = "cluster.vip needs systemd, which restarts keepalived and releases the address when keepalived exits; use a base that has systemd";
        return Err(node.fault(&["initSystem"], message));
    }
    settings(cx, vip).write(out, SCRIPT)?;
    install_script(cx, out, SCRIPT)
}

fn settings(cx: &Context, vip: &Vip) -> ScriptSettings {
    let node = cx.node;
    let address = vip.address.0;
    let last_byte = match address {
        IpAddr::V4(address) => address.to_bits() as u8,
        IpAddr::V6(address) => address.to_bits() as u8,
    };
    let own_address = node
        .addresses
        .iter()
        .find(|own| own.is_ipv6() == address.is_ipv6());
    // The tag is no secret. It keeps apart two clusters with the same router ID, and VRRP has it only for IPv4.
    let tag = address
        .is_ipv4()
        .then(|| format!("{:.8}", Digest::of(address.to_string()).hex()));
    let kubeconfig = if node.cluster.has_static_bootstrap() {
        node.layout.config_file("admin-kubeconfig.yaml")
    } else {
        "/etc/kubernetes/admin.conf".into()
    };
    ScriptSettings::default()
        .set("ADDRESS", address)
        .set("PREFIX_LENGTH", if address.is_ipv4() { 32 } else { 128 })
        .optional("INTERFACE", vip.interface.as_ref())
        .optional("OWN_ADDRESS", own_address)
        .set(
            "ROUTER_ID",
            vip.router_id.map_or(last_byte.max(1), Into::into),
        )
        .optional("TAG", tag)
        .set("KUBECTL", program_path(cx, "kubectl"))
        .set("ADMIN_KUBECONFIG", kubeconfig)
        .set("API_PORT", node.cluster_settings().api_port)
}
