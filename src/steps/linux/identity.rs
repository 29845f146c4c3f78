//! What makes an image one machine, or keeps it from being one.

use anyhow::Result;
use serde_json::json;

use super::install_unit;
use crate::plan::Edit;
use crate::platform::InitSystem;
use crate::steps::when::{ADDRESSED, GENERIC, LINUX, STATIC};
use crate::steps::{Builder, Context, Gate, Step};

pub const IDENTIFY_SCRIPT: &str = "nodebake-identify";
/// Where that script leaves the kubelet's `--node-ip`.
pub const IDENTITY_FILE: &str = "/run/nodebake/node.env";
const MAX_HOST_NAME: usize = 64;

pub const STEPS: &[Step] = &[
    Step {
        name: "hostname",
        summary: "The host name, and its line in `/etc/hosts`",
        tags: &["system", "identity"],
        gate: Gate::when(&[LINUX, ADDRESSED]),
        run: hostname,
    },
    Step {
        name: "machine-id",
        summary: "Empties the machine ID, so that images of one base differ",
        tags: &["system", "identity"],
        gate: Gate::when(&[LINUX]),
        run: machine_id,
    },
    Step {
        name: "anonymous",
        summary: "Removes the host name and SSH host keys, and makes new keys at boot",
        tags: &["system", "identity"],
        gate: Gate::when(&[LINUX, GENERIC]),
        run: anonymous,
    },
    Step {
        name: "identify",
        summary: "The script with which a clone takes its name and address at boot",
        tags: &["identity", "kubelet"],
        gate: Gate::when(&[LINUX, STATIC, GENERIC]),
        run: identify,
    },
];

fn hostname(cx: &Context, out: &mut Builder) -> Result<()> {
    let name = cx.node.name;
    let short = name.split('.').next().unwrap_or(name);
    let names = if short == name {
        name.to_owned()
    } else {
        format!("{name} {short}")
    };
    out.file(
        "/etc/hostname",
        0o644,
        format!(
            "{}\n",
            if name.len() > MAX_HOST_NAME {
                short
            } else {
                name
            }
        ),
    )?;
    out.edit(
        "/etc/hosts",
        Edit::Block(
            cx.node
                .addresses
                .iter()
                .map(|address| format!("{address} {names}"))
                .collect(),
        ),
    )
}

fn machine_id(_: &Context, out: &mut Builder) -> Result<()> {
    out.edit("/etc/machine-id", Edit::Truncate)?;
    // systemd would take its ID from D-Bus's copy.
    out.edit("/var/lib/dbus/machine-id", Edit::Truncate)
}

fn anonymous(cx: &Context, out: &mut Builder) -> Result<()> {
    out.edit("/etc/hostname", Edit::Truncate)?;
    out.remove("/etc/ssh", ["ssh_host_*"])?;
    match cx.node.init_system {
        InitSystem::Systemd => install_unit(cx, out, "nodebake-host-keys.service", json!({})),
        InitSystem::Sysvinit => Ok(()),
    }
}

fn identify(cx: &Context, out: &mut Builder) -> Result<()> {
    let node = cx.node;
    let families = node.shared().service_subnet.iter().map(|subnet| {
        if subnet.0.addr().is_ipv6() {
            "-6"
        } else {
            "-4"
        }
    });
    let endpoint = node
        .shared()
        .endpoint
        .as_ref()
        .and_then(|endpoint| endpoint.host.parse().ok());
    let api_address = node
        .cluster
        .control_planes
        .first()
        .map(|member| member.address)
        .or(endpoint);
    let script = cx.render(
        IDENTIFY_SCRIPT,
        json!({
            // The machine ID's share is nine characters, and a host name's label holds 63.
            "pool": node.name.split('.').next().unwrap_or_default().chars().take(54).collect::<String>(),
            "api_address": api_address.filter(|address| address.is_ipv6() == node.cluster.is_primarily_ipv6()),
            "families": families.collect::<Vec<_>>(),
            "identity_file": IDENTITY_FILE,
        }),
    )?;
    out.file(node.layout.program(IDENTIFY_SCRIPT), 0o755, script)
}
