//! The node's openings as two policies of firewalld. A policy holds in every zone, so the base's zones stay as they are.

use anyhow::Result;
use nodebake_core::plan::Effect;
use serde_json::{Value, json};

use super::openings::{Opening, Openings};
use crate::node::steps::{Builder, Context};
use crate::spec::Traffic;

pub fn write(cx: &Context, out: &mut Builder) -> Result<()> {
    let out = &mut out.on_change(Effect::restart_service("firewalld"));
    let Openings { input, forward } = Openings::of(cx.node);
    for (name, egress, openings) in [("node", "HOST", input), ("pods", "ANY", forward)] {
        let rules: Vec<_> = openings.iter().map(rule).collect();
        let text = cx.render(
            "firewalld-policy.xml",
            json!({"egress": egress, "rules": rules}),
        )?;
        out.file(
            format!("/etc/firewalld/policies/nodebake-{name}.xml"),
            0o644,
            text,
        )?;
    }
    Ok(())
}

fn rule(opening: &Opening) -> Value {
    let (ports, protocol) = match opening.traffic {
        Some(Traffic::Ports {
            first,
            last,
            transport,
        }) if first == last => (Some(first.to_string()), json!(transport)),
        Some(Traffic::Ports {
            first,
            last,
            transport,
        }) => (Some(format!("{first}-{last}")), json!(transport)),
        Some(Traffic::Protocol { number, .. }) => (None, json!(number)),
        None => (None, Value::Null),
    };
    let family = opening
        .is_ipv6()
        .map(|is_ipv6| if is_ipv6 { "ipv6" } else { "ipv4" });
    json!({"family": family, "source": opening.from, "destination": opening.to, "ports": ports, "protocol": protocol})
}
