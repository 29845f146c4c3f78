//! What a site asks of each Linux machine.
//!
//! Users, the store of CAs and dnf's settings are in files of the base, which neither an overlay nor
//! an update can edit. So the steps write what is wanted below [`SITE`], and `nodebake-site` carries it
//! out on the node: at each boot, and in an update.

mod disks;
mod kernel_args;
mod provider;
mod proxy;
mod time;
mod trust;
mod users;

use anyhow::Result;
use serde_json::json;

pub use disks::uuid;
pub use trust::certificates;

use super::gate::conditions;
use super::linux::{install_unit, runtime};
use super::when::LINUX;
use super::{Builder, Context, Gate, Step};
use crate::node::Node;
use crate::node::templates::Templates;
use nodebake_core::plan::{Effect, OnChange};
use nodebake_core::platform::{InitSystem, OsFamily};
use nodebake_core::rootfs::BOOT_FILES;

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

/// The text of `nodebake-site`, which an update's bundle carries too.
pub fn site_script(node: &Node, templates: &Templates) -> Result<String> {
    let site = json!({
        "folder": SITE,
        "anchors": trust::ANCHORS,
        "boot_files": BOOT_FILES,
        "grub_defaults": kernel_args::GRUB_DEFAULTS,
        "ssh_settings": users::SSH_SETTINGS,
    });
    templates.render(SCRIPT, &json!({"paths": node.layout, "site": site}))
}

fn script(cx: &Context, out: &mut Builder) -> Result<()> {
    let node = cx.node;
    let script = node.layout.program(SCRIPT);
    out.on_change(Effect::ApplySiteSettings).file(
        &script,
        0o755,
        site_script(node, cx.templates)?,
    )?;
    match node.init_system {
        InitSystem::Systemd => {
            let values = json!({"script": script, "paths": node.layout, "runtime_services": runtime::services(cx)});
            install_unit(
                cx,
                &mut out.on_change(OnChange::NOTHING),
                "nodebake-site.service",
                values,
            )
        }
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

/// The services of the runtime and the kubelet, without `.service`.
fn services(cx: &Context) -> impl Iterator<Item = &'static str> {
    runtime::services(cx).iter().copied().chain(["kubelet"])
}
