//! The node's openings in ufw. A hook adds them to ufw's chains, so the files that the `ufw` command edits stay the user's.

use anyhow::Result;
use nodebake_core::facts::firewall::UFW_HOOK;
use nodebake_core::plan::Effect;

use super::openings::{Opening, Openings};
use crate::node::steps::script::ScriptSettings;
use crate::node::steps::{Builder, Context};
use crate::spec::Traffic;

const SCRIPT: &str = "nodebake-ufw";
/// A Service or a host port has redirected these packets. firewalld forwards them without being told.
const REDIRECTED: &str = "-m conntrack --ctstate DNAT";

pub fn write(cx: &Context, out: &mut Builder) -> Result<()> {
    let out = &mut out.on_change(Effect::restart_service("ufw"));
    let openings = Openings::of(cx.node);
    ScriptSettings::default()
        .lines("IPV4_RULES", rules(&openings, false))
        .lines("IPV6_RULES", rules(&openings, true))
        .write(out, SCRIPT)?;
    out.file(UFW_HOOK, 0o750, cx.templates.script(SCRIPT)?)
}

/// Each rule of one address family, as a chain and the arguments by which iptables matches packets.
fn rules(openings: &Openings, is_ipv6: bool) -> Vec<String> {
    let prefix = if is_ipv6 { "ufw6" } else { "ufw" };
    let mut rules = Vec::new();
    for (chain, openings) in [("input", &openings.input), ("forward", &openings.forward)] {
        let of_family = openings
            .iter()
            .filter(|opening| opening.is_ipv6() != Some(!is_ipv6));
        rules.extend(
            of_family.map(|opening| format!("{prefix}-before-{chain} {}", matches(opening))),
        );
    }
    rules.push(format!("{prefix}-before-forward {REDIRECTED}"));
    rules
}

fn matches(opening: &Opening) -> String {
    let traffic = opening.traffic.map(|traffic| match traffic {
        Traffic::Ports {
            first,
            last,
            transport,
        } => format!("-p {transport} --dport {first}:{last}"),
        Traffic::Protocol { number, .. } => format!("-p {number}"),
    });
    let parts = [
        opening.from.map(|subnet| format!("-s {subnet}")),
        opening.to.map(|subnet| format!("-d {subnet}")),
        traffic,
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(" ")
}
