//! The users, CAs, proxy, time and network of a Windows machine, and the Windows settings that every node
//! needs.

use anyhow::Result;
use nodebake_core::plan::Effect;
use nodebake_core::plan::windows::{Action, Value};
use serde_json::{Value as Json, json};

use super::layout::{READABLE_BY_ALL, backslash_path};
use super::{WINDOWS, add, runtime};
use crate::node::steps::gate::conditions;
use crate::node::steps::linux::{devices, warn_of_addresses};
use crate::node::steps::site::certificates;
use crate::node::steps::{Builder, Context, Gate, Step};

const CAS: &str = "/nodebake/cas";
const KEYS: &str = "/nodebake/ssh-keys";
const FEATURES: &str = r"Policies\Microsoft\FeatureManagement\Overrides";

/// A registry value without which containers' networks or files misbehave on one build of Windows.
struct Fix {
    build: u32,
    key: &'static str,
    name: &'static str,
    number: u32,
}

#[rustfmt::skip]
const FIXES: [Fix; 4] = [
    Fix { build: 17763, key: r"Services\hns\State", name: "HNSControlFlag", number: 0x50 },
    Fix { build: 17763, key: r"Services\wcifs", name: "WcifsSOPCountDisabled", number: 0 },
    Fix { build: 20348, key: FEATURES, name: "1114842764", number: 0 },
    Fix { build: 26100, key: FEATURES, name: "520997518", number: 1 },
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
                // The option 2 only notifies of updates, and downloads none.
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
    for Fix {
        build,
        key,
        name,
        number,
    } in FIXES
    {
        if base.is_none_or(|facts| facts.windows_build == Some(build)) {
            let key = key.into();
            let values = vec![(name, Value::DWord(number))];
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
    let lines: Vec<_> = variables
        .map(|(name, value)| format!("{name}={value}"))
        .collect();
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
        out.file(format!("{CAS}/{name}"), READABLE_BY_ALL, pem)?;
    }
    // sshd refuses a file of keys that others than administrators may change.
    for (name, login) in &cx.node.spec.users {
        let lines = login.ssh_keys.iter().map(|key| format!("{key}\r\n"));
        out.file(
            format!("{KEYS}/{name}.keys"),
            0o600,
            lines.collect::<String>(),
        )?;
    }
    Ok(())
}

/// What `first-boot.ps1` is given as `site`, and its tasks in words.
pub fn for_first_boot(cx: &Context) -> (Json, Vec<String>) {
    let node = cx.node;
    let spec = node.spec;
    let devices: Vec<_> = spec
        .network
        .iter()
        .flat_map(|network| devices::devices(node, network))
        .collect();
    if !devices.is_empty() {
        warn_of_addresses(cx, &devices);
    }
    let cas: Vec<_> = certificates(cx)
        .keys()
        .map(|name| backslash_path(cx, &format!("{CAS}/{name}")))
        .collect();
    // The flag 0x8 makes the Windows time service query a server in client mode.
    let servers: Vec<_> = spec
        .ntp
        .iter()
        .flat_map(|ntp| ntp.servers.iter())
        .map(|server| format!("{server},0x8"))
        .collect();
    let users = spec.users.iter().map(|(name, login)| {
        let keys = super::layout::slash_path(cx, &format!("{KEYS}/{name}.keys"));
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
