//! The floating address, by keepalived.

use std::net::IpAddr;

use anyhow::Result;
use nodebake_core::digest::Digest;
use nodebake_core::plan::Effect;
use nodebake_core::platform::InitSystem;
use serde_json::json;

use crate::node::steps::base::program_path;
use crate::node::steps::gate::conditions;
use crate::node::steps::linux::install_unit;
use crate::node::steps::when::CONTROL_PLANE;
use crate::node::steps::{Builder, Context, Gate, Step};

const SCRIPT: &str = "nodebake-vip";

conditions! {
    VIP: "`cluster.vip`", |node| node.shared().vip.is_some();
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
    let layout = &node.layout;
    let Some(vip) = &node.shared().vip else {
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
    let last_byte = match address {
        IpAddr::V4(address) => address.to_bits() as u8,
        IpAddr::V6(address) => address.to_bits() as u8,
    };
    let script = layout.program(SCRIPT);
    let values = json!({
        "script": script,
        "address": address,
        "interface": vip.interface,
        "own": node.addresses.iter().find(|own| own.is_ipv6() == address.is_ipv6()),
        "router_id": vip.router_id.map_or(last_byte.max(1), Into::into),
        // The tag is no secret. It keeps apart two clusters with the same router ID, and VRRP has it only for IPv4.
        "tag": address.is_ipv4().then(|| format!("{:.8}", Digest::of(address.to_string()).hex())),
        "kubectl": program_path(cx, "kubectl"),
        "kubeconfig": if node.cluster.is_static() {  layout.config_file("admin-kubeconfig.yaml") } else {  "/etc/kubernetes/admin.conf".into() },
        "port": node.shared().api_port,
    });
    out.file(&script, 0o755, cx.render(SCRIPT, values.clone())?)?;
    match node.init_system {
        InitSystem::Systemd => install_unit(cx, out, "nodebake-vip.service", values),
        InitSystem::Sysvinit => Err(node.fault(&["initSystem"], "only systemd would start keepalived again, and take cluster.vip from a node where it has ended; use a base that has it")),
    }
}
