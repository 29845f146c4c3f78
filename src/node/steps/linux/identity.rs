//! Gives an addressed node its identity, and removes the base's identity so that each clone gets its own.

use anyhow::Result;
use nodebake_core::plan::{Edit, IDENTITY_STEPS};
use nodebake_core::plan::{Effect, OnChange};
use nodebake_core::platform::InitSystem;
use serde_json::json;

use super::{install_script, install_unit};
use crate::node::steps::kubernetes::node_ip;
use crate::node::steps::script::{ScriptSettings, write_script};
use crate::node::steps::when::{ADDRESSED, GENERIC, LINUX, STATIC};
use crate::node::steps::{Builder, Context, Gate, Step};

pub const IDENTIFY_SCRIPT: &str = "nodebake-identify";
/// The file in which `nodebake-identify` leaves the kubelet's `--node-ip`.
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
        name: IDENTITY_STEPS[0],
        summary: "Empties the machine ID, so that images of one base differ",
        tags: &["system", "identity"],
        gate: Gate::when(&[LINUX]),
        run: machine_id,
    },
    Step {
        name: IDENTITY_STEPS[1],
        summary: "Removes the SSH host keys, random seed, iSCSI name and NVMe IDs, and makes new ones at boot",
        tags: &["system", "identity"],
        gate: Gate::when(&[LINUX]),
        run: own_identity,
    },
    Step {
        name: "anonymous",
        summary: "Removes the host name",
        tags: &["system", "identity"],
        gate: Gate::when(&[LINUX, GENERIC]),
        run: |_, out| out.clean_file("/etc/hostname", Edit::Truncate),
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
    let host_name = if name.len() > MAX_HOST_NAME {
        short
    } else {
        name
    };
    // The base's own name never comes back, whatever is baked over this image.
    out.remove("/etc", ["hostname"])?;
    out.on_change(Effect::Reboot)
        .file("/etc/hostname", 0o644, format!("{host_name}\n"))?;
    let lines = cx
        .node
        .addresses
        .iter()
        .map(|address| format!("{address} {names}"));
    out.on_change(Effect::NewImage)
        .edit("/etc/hosts", Edit::Block(lines.collect()))
}

fn machine_id(_: &Context, out: &mut Builder) -> Result<()> {
    out.clean_file("/etc/machine-id", Edit::Truncate)?;
    // systemd would take its ID from D-Bus's copy.
    out.clean_file("/var/lib/dbus/machine-id", Edit::Truncate)
}

fn own_identity(cx: &Context, out: &mut Builder) -> Result<()> {
    let out = &mut out.on_change(OnChange::NOTHING);
    // Each folder is named, as it may be a link, and a pattern passes through none.
    out.remove("/etc/ssh", ["ssh_host_*"])?;
    out.remove("/etc/iscsi", ["initiatorname.iscsi"])?;
    out.remove("/etc/nvme", ["host{id,nqn}"])?;
    for folder in [
        "/var/lib",
        "/var/lib/systemd",
        "/var/lib/urandom",
        "/boot/loader",
        "/boot/efi/loader",
    ] {
        out.remove(folder, ["random-seed"])?;
    }
    if cx.node.init_system == InitSystem::Systemd {
        install_unit(cx, out, "nodebake-host-keys.service", json!({}))?;
    }
    install_script(cx, out, "nodebake-storage-ids")
}

fn identify(cx: &Context, out: &mut Builder) -> Result<()> {
    let out = &mut out.on_change(OnChange::NOTHING);
    let node = cx.node;
    let shared = node.cluster_settings();
    let pool = node.name.split('.').next().unwrap_or_default();
    let mut families = shared.service_subnet.iter().map(|subnet| {
        if subnet.0.addr().is_ipv6() {
            "-6"
        } else {
            "-4"
        }
    });
    let endpoint = shared
        .endpoint
        .as_ref()
        .and_then(|endpoint| endpoint.host.parse().ok());
    let first_server = node
        .cluster
        .control_planes
        .first()
        .map(|server| server.address);
    let api_address = first_server
        .or(endpoint)
        .filter(|address| address.is_ipv6() == node.cluster.is_primarily_ipv6());
    let first_family = families.next();
    let second_family = match families.next() {
        Some(family) if node_ip::may_be_a_pair(cx) => Some(family),
        _ => None,
    };
    ScriptSettings::default()
        // A host name's label holds 63 characters, of which the suffix from the machine ID takes nine.
        .set("POOL", format!("{pool:.54}"))
        .optional("API_ADDRESS", api_address)
        .optional("FIRST_FAMILY", first_family)
        .optional("SECOND_FAMILY", second_family)
        .set("IDENTITY_FILE", IDENTITY_FILE)
        .write(out, IDENTIFY_SCRIPT)?;
    write_script(cx, out, IDENTIFY_SCRIPT).map(drop)
}
