//! `nodebake-site`, and the unit that runs it at each boot.

use anyhow::Result;
use serde_json::json;

use super::{SITE, kernel_args, trust, users};
use crate::node::Node;
use crate::node::steps::gate::conditions;
use crate::node::steps::linux::{install_unit, runtime};
use crate::node::steps::script::{ScriptSettings, write_script};
use crate::node::steps::when::LINUX;
use crate::node::steps::{Builder, Context, Gate, Step};
use nodebake_core::plan::{Effect, OnChange};
use nodebake_core::platform::{InitSystem, OsFamily};
use nodebake_core::rootfs::BOOT_FILES;

const SCRIPT: &str = "nodebake-site";

conditions! {
    HAS_WORK: "`users`, `trustedCas`, `kernelArgs`, or `proxy` with dnf", |node| {
        let spec = node.spec;
        let has_dnf_proxy = spec.proxy.is_some() && node.os_family == OsFamily::Redhat;
        has_dnf_proxy || !spec.users.is_empty() || !spec.trusted_cas.is_empty() || !node.kernel_args().is_empty()
    };
}

pub const STEPS: &[Step] = &[Step {
    name: "site",
    summary: "`nodebake-site`, which creates the users, and updates the CA store, dnf and the boot loader",
    tags: &["site", "users", "trusted-cas", "proxy", "kernel-args"],
    gate: Gate::when(&[LINUX, HAS_WORK]),
    run: script,
}];

/// The settings of `nodebake-site`, which an update's bundle carries too.
pub fn site_settings(node: &Node) -> ScriptSettings {
    let boot_files = BOOT_FILES.map(|(path, lines)| format!("{path} {}", lines.sed_pattern()));
    ScriptSettings::default()
        .set("SITE", SITE)
        .set("DATA", &node.layout.data)
        .words("CA_FOLDERS", trust::ANCHORS)
        .lines("BOOT_FILES", boot_files)
        .set("GRUB_DEFAULTS", kernel_args::GRUB_DEFAULTS)
        .set("SSH_SETTINGS", users::SSH_SETTINGS)
}

fn script(cx: &Context, out: &mut Builder) -> Result<()> {
    let node = cx.node;
    let entries = &mut out.on_change(Effect::ApplySiteSettings);
    site_settings(node).write(entries, SCRIPT)?;
    let script = write_script(cx, entries, SCRIPT)?;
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
