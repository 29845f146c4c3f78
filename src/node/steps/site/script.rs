//! `nodebake-site`, and the unit that runs it at each boot.

use anyhow::Result;
use serde_json::json;

use super::{SITE, kernel_args, trust, users};
use crate::node::Node;
use crate::node::steps::gate::conditions;
use crate::node::steps::linux::{install_unit, runtime};
use crate::node::steps::when::LINUX;
use crate::node::steps::{Builder, Context, Gate, Step};
use crate::node::templates::Templates;
use nodebake_core::plan::{Effect, OnChange};
use nodebake_core::platform::{InitSystem, OsFamily};
use nodebake_core::rootfs::BOOT_FILES;

const SCRIPT: &str = "nodebake-site";

conditions! {
    HAS_WORK: "`users`, `trustedCas`, `kernelArgs`, or `proxy` with dnf", |node| {
        let spec = node.spec;
        let has_dnf_proxy = spec.proxy.is_some() && node.os_family == OsFamily::Redhat;
        has_dnf_proxy || !spec.users.is_empty() || !spec.trusted_cas.is_empty() || !spec.kernel_args.is_empty()
    };
}

pub const STEPS: &[Step] = &[Step {
    name: "site",
    summary: "`nodebake-site`, which makes the users, and brings the CA store, dnf and the boot loader into line",
    tags: &["site", "users", "trusted-cas", "proxy", "kernel-args"],
    gate: Gate::when(&[LINUX, HAS_WORK]),
    run: script,
}];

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
