//! What a site asks of a Windows machine, and the settings of Windows that any node needs.

use anyhow::Result;
use nodebake_core::plan::Effect;
use nodebake_core::plan::windows::{Action, Value};
use serde_json::{Value as Json, json};

use super::layout::{OPEN, native};
use super::{WINDOWS, add, runtime};
use crate::node::steps::gate::conditions;
use crate::node::steps::linux::{devices, warn_of_addresses};
use crate::node::steps::site::certificates;
use crate::node::steps::{Builder, Context, Gate, Step};

const CAS: &str = "/nodebake/cas";
const KEYS: &str = "/nodebake/ssh-keys";
const FEATURES: &str = r"Policies\Microsoft\FeatureManagement\Overrides";

/// The build of Windows, and a value without which its containers' networks or files misbehave.
const FIXES: [(u32, &str, &str, u32); 4] = [
    (17763, r"Services\hns\State", "HNSControlFlag", 0x50),
    (17763, r"Services\wcifs", "WcifsSOPCountDisabled", 0),
    (20348, FEATURES, "1114842764", 0),
    (26100, FEATURES, "520997518", 1),
];

conditions! {
    FREEZE: "no `osPackages.freeze: false`", |node| node.spec.os_packages.freeze != Some(false);
    PROXY: "`proxy`", |node| node.spec.proxy.is_some();
    HAS_FILES: "`users` or `trustedCas`", |node| !node.spec.users.is_empty() || !node.spec.trusted_cas.is_empty();
}

pub const STEPS: &[Step] = &[
    Step {
        name: "windows-fixes",
        summary: "The registry values that each release of Windows Server needs for containers",
        tags: &["system"],
        gate: Gate::when(&[WINDOWS]),
        run: fixes,
    },
    Step {
        name: "windows-freeze",
        summary: "Turns off automatic updates, which would restart a node that has not been drained",
        tags: &["system"],
        gate: Gate::when(&[WINDOWS, FREEZE]),
        run: |_, out| {
            let out = &mut out.on_change(Effect::NewImage);
            let values = vec![
                ("NoAutoUpdate", Value::DWord(1)),
                ("AUOptions", Value::DWord(2)),
            ];
            add(
                out,
                Action::registry(
                    r"SOFTWARE\Policies\Microsoft\Windows\WindowsUpdate\AU",
                    values,
                ),
            );
            Ok(())
        },
    },
    Step {
        name: "windows-proxy",
        summary: "The proxy's variables, for the services of the runtime and the kubelet",
        tags: &["site", "proxy"],
        gate: Gate::when(&[WINDOWS, PROXY]),
        run: proxy,
    },
    Step {
        name: "windows-site",
        summary: "The CAs and the users' keys, for first boot",
        tags: &["site", "first-boot"],
        gate: Gate::when(&[WINDOWS, HAS_FILES]),
        run: files,
    },
];

fn fixes(cx: &Context, out: &mut Builder) -> Result<()> {
    let out = &mut out.on_change(Effect::NewImage);
    let base = cx.node.base.known();
    for (build, key, name, number) in FIXES {
        if base.is_none_or(|facts| facts.windows_build == Some(build)) {
            let (key, values) = (key.into(), vec![(name, Value::DWord(number))]);
            add(
                out,
                Action::Registry {
                    key,
                    values,
                    build: Some(build),
                },
            );
        }
    }
    Ok(())
}

fn proxy(cx: &Context, out: &mut Builder) -> Result<()> {
    let out = &mut out.on_change(Effect::NewImage);
    // Windows knows no letter case in a variable's name.
    let variables = cx
        .node
        .proxy_variables()
        .into_iter()
        .filter(|(name, _)| *name == name.to_uppercase());
    let lines = Vec::from_iter(variables.map(|(name, value)| format!("{name}={value}")));
    for service in [runtime::service(cx), "kubelet"] {
        let values = vec![("Environment", Value::MultiString(lines.clone()))];
        add(
            out,
            Action::registry(format!(r"Services\{service}"), values),
        );
    }
    Ok(())
}

fn files(cx: &Context, out: &mut Builder) -> Result<()> {
    let out = &mut out.on_change(Effect::NewImage);
    for (name, pem) in certificates(cx) {
        out.file(format!("{CAS}/{name}"), OPEN, pem)?;
    }
    // sshd refuses a file of keys that others than administrators may change.
    for (name, login) in &cx.node.spec.users {
        let lines = login.ssh_keys.iter().map(|key| format!("{key}\r\n"));
        out.file(
            format!("{KEYS}/{name}.keys"),
            0o600,
            String::from_iter(lines),
        )?;
    }
    Ok(())
}

/// What `first-boot.ps1` is given as `site`, and its tasks in words.
pub fn for_first_boot(cx: &Context) -> (Json, Vec<String>) {
    let (node, spec) = (cx.node, cx.node.spec);
    let devices = Vec::from_iter(
        spec.network
            .iter()
            .flat_map(|network| devices::devices(node, network)),
    );
    if !devices.is_empty() {
        warn_of_addresses(cx, &devices);
    }
    let cas = Vec::from_iter(
        certificates(cx)
            .keys()
            .map(|name| native(cx, &format!("{CAS}/{name}"))),
    );
    let servers = Vec::from_iter(
        spec.ntp
            .iter()
            .flat_map(|ntp| ntp.servers.iter())
            .map(|server| format!("{server},0x8")),
    );
    let users = spec.users.iter().map(|(name, login)| {
        let keys = super::layout::portable(cx, &format!("{KEYS}/{name}.keys"));
        json!({"name": name, "is_admin": login.sudo, "groups": login.groups, "keys": keys})
    });
    let tasks = [
        (
            !devices.is_empty(),
            "set the addresses and the computer's name",
        ),
        (!cas.is_empty(), "trust the site's CAs"),
        (spec.ntp.is_some(), "set the time servers"),
        (!spec.users.is_empty(), "make the users, and start sshd"),
    ];
    let tasks = tasks
        .iter()
        .filter(|(is_needed, _)| *is_needed)
        .map(|(_, task)| (*task).to_owned())
        .collect();
    let values = json!({
        "name": node.name.split('.').next(),
        "devices": devices,
        "cas": cas,
        "time_servers": spec.ntp.as_ref().map(|_| servers.join(" ")),
        "users": Vec::from_iter(users),
    });
    (values, tasks)
}
