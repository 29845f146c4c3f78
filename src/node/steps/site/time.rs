//! The time, by chrony or by systemd-timesyncd.

use anyhow::Result;
use nodebake_core::facts::{BaseFacts, CHRONY_CONFIGS};
use nodebake_core::plan::Effect;
use nodebake_core::platform::{InitSystem, OsFamily};
use serde_json::json;

use crate::node::steps::gate::conditions;
use crate::node::steps::when::LINUX;
use crate::node::steps::{Builder, Context, Gate, Step};

conditions! {
    NTP: "`ntp`, or a `provider` with a time source", |node| node.sets_time();
}

pub const STEPS: &[Step] = &[Step {
    name: "ntp",
    summary: "The time servers, for chrony or systemd-timesyncd, and that service enabled. An overlay has the files for both services",
    tags: &["site"],
    gate: Gate::when(&[LINUX, NTP]),
    run: time,
}];

fn time(cx: &Context, out: &mut Builder) -> Result<()> {
    let node = cx.node;
    if node.keeps_ntpd() {
        let message = "the base uses ntpd, but nodebake configures only chrony and timesyncd; list its package in osPackages.remove, or configure it with `files`";
        return Err(node.fault(&["ntp"], message));
    }
    let mut servers: Vec<_> = node
        .spec
        .ntp
        .iter()
        .flat_map(|ntp| ntp.servers.iter())
        .map(|server| &**server)
        .collect();
    let platform = node.platform().filter(|_| servers.is_empty());
    servers.extend(platform.and_then(|platform| platform.time_server));
    let clock = platform.and_then(|platform| platform.clock);
    let is_overlay = matches!(node.base, BaseFacts::NoBase);
    let is_chrony = node.uses_chrony();
    let (config, chrony) = match (node.os_family, CHRONY_CONFIGS) {
        (OsFamily::Debian, [config, _]) => (config, "chrony"),
        (_, [_, config]) => (config, "chronyd"),
    };
    if !servers.is_empty() && (is_chrony || is_overlay) {
        out.on_change(Effect::restart_service(chrony)).file(
            config,
            0o644,
            cx.render("chrony.conf", json!({"servers": servers, "clock": clock}))?,
        )?;
    }
    if !servers.is_empty() && (!is_chrony || is_overlay) {
        let text = format!("[Time]\nNTP=\nNTP={}\n", servers.join(" "));
        out.on_change(Effect::restart_service("systemd-timesyncd"))
            .file(
                "/etc/systemd/timesyncd.conf.d/zz-nodebake.conf",
                0o644,
                text,
            )?;
    }
    let (target, service) = if is_chrony {
        ("multi-user", chrony)
    } else {
        ("sysinit", "systemd-timesyncd")
    };
    if is_overlay || node.init_system != InitSystem::Systemd {
        Ok(())
    } else {
        out.on_change(Effect::restart_service(service)).link(
            format!("/etc/systemd/system/{target}.target.wants/{service}.service"),
            format!("/lib/systemd/system/{service}.service"),
        )
    }
}
