//! What a site asks of each Linux machine.
//!
//! Users, the store of CAs and dnf's settings are in files of the base, which neither an overlay nor
//! an update can edit. So the steps write what is wanted below [`SITE`], and `site.part` carries it
//! out on the node: at each boot, and in an update.

mod disks;
mod kernel_args;
mod provider;
mod proxy;
mod time;
mod trust;
mod users;

use anyhow::Result;
use serde_json::{Value, json};

pub use disks::uuid;
pub use kernel_args::KERNEL_ARGS;
pub use trust::certificates;

use super::gate::conditions;
use super::linux::{install_unit, runtime};
use super::when::LINUX;
use super::{Builder, Context, Gate, Step};
use crate::node::Node;
use crate::platform::{InitSystem, OsFamily};
use crate::rootfs::BOOT_FILES;

const SITE: &str = "/etc/nodebake";
const SCRIPT: &str = "nodebake-site";

conditions! {
    HAS_WORK: "`users`, `trustedCas`, `kernelArgs`, or `proxy` with dnf", |node| {
        let spec = node.spec;
        let has_dnf_proxy = spec.proxy.is_some() && node.os_family == OsFamily::Redhat;
        has_dnf_proxy || !spec.users.is_empty() || !spec.trusted_cas.is_empty() || !spec.kernel_args.is_empty()
    };
}

pub const STEPS: &[&[Step]] = &[
    users::STEPS,
    trust::STEPS,
    proxy::STEPS,
    provider::STEPS,
    time::STEPS,
    kernel_args::STEPS,
    &[Step {
        name: "site",
        summary: "`nodebake-site`, which makes the users, and brings the CA store, dnf and the boot loader into line",
        tags: &["site", "users", "trusted-cas", "proxy", "kernel-args"],
        gate: Gate::when(&[LINUX, HAS_WORK]),
        run: script,
    }],
];

pub const LISTING_STEPS: &[&[Step]] = &[disks::STEPS];

/// What the template `site.part` is given, as `site`.
pub fn site_values() -> Value {
    json!({
        "folder": SITE,
        "anchors": trust::ANCHORS,
        "boot_files": BOOT_FILES,
        "grub_defaults": kernel_args::GRUB_DEFAULTS,
        "ssh_settings": users::SSH_SETTINGS,
    })
}

fn script(cx: &Context, out: &mut Builder) -> Result<()> {
    let (node, script) = (cx.node, cx.node.layout.program(SCRIPT));
    let values = json!({"script": script, "paths": node.layout, "site": site_values(), "runtime_services": runtime::services(cx)});
    out.file(&script, 0o755, cx.render(SCRIPT, values.clone())?)?;
    match node.init_system {
        InitSystem::Systemd => install_unit(cx, out, "nodebake-site.service", values),
        InitSystem::Sysvinit => Ok(()),
    }
}

fn require_systemd(node: &Node, key: &str) -> Result<()> {
    match node.init_system {
        InitSystem::Systemd => Ok(()),
        InitSystem::Sysvinit => Err(node.fault(
            &[key],
            "this must be in place before the runtime starts, which takes systemd; use a base that has it, or remove this",
        )),
    }
}

/// The kubelet's and the runtime's, without `.service`.
fn services(cx: &Context) -> impl Iterator<Item = &'static str> {
    runtime::services(cx).iter().copied().chain(["kubelet"])
}
