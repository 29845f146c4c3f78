//! Starts the kubelet at boot, under systemd or sysvinit.

use anyhow::Result;
use nodebake_core::facts::SYSCTL_FILE;
use nodebake_core::plan::Effect;
use nodebake_core::platform::OsFamily;
use serde_json::{Value, json};

use super::identity::{IDENTIFY_SCRIPT, IDENTITY_FILE};
use super::kubelet::ENV_FILE;
use super::system::MODULES_FILE;
use super::{install_unit, runtime};
use crate::node::steps::Entries;
use crate::node::steps::script::ScriptSettings;
use crate::node::steps::when::{LINUX, STATIC, SYSTEMD, SYSVINIT};
use crate::node::steps::{Builder, Context, Gate, Step};

pub const STEPS: &[Step] = &[
    Step {
        name: "kubelet-unit",
        summary: "`kubelet.service`, enabled",
        tags: &["kubelet", "init"],
        gate: Gate::when(&[LINUX, STATIC, SYSTEMD]),
        run: |cx, out| {
            let out = &mut out.on_change(Effect::RestartKubelet);
            install_unit(cx, out, "kubelet.service", values(cx))
        },
    },
    Step {
        name: "kubelet-init-script",
        summary: "`/etc/init.d/kubelet` in its Debian or Red Hat form, with its rc links",
        tags: &["kubelet", "init"],
        gate: Gate::when(&[LINUX, STATIC, SYSVINIT]),
        run: |cx, out| {
            let out = &mut out.on_change(Effect::RestartKubelet);
            let template = format!("kubelet.{}.init", cx.node.os_family);
            let text = || cx.render(&template, values(cx));
            install_init_script(cx, out, "kubelet", text, 95)
        },
    },
    Step {
        name: "prepare-init-script",
        summary: "The init script that does what units do under systemd: kernel settings, images and first-boot work",
        tags: &["init"],
        gate: Gate::when(&[LINUX, STATIC, SYSVINIT]),
        run: prepare,
    },
];

fn values(cx: &Context) -> Value {
    let layout = &cx.node.layout;
    json!({
        "paths": layout,
        "kubelet": layout.program("kubelet"),
        "env_file": layout.config_file(ENV_FILE),
        "identify": cx.node.spec.is_generic().then(|| layout.program(IDENTIFY_SCRIPT)),
        "identity_file": IDENTITY_FILE,
        "runtime_services": runtime::services(cx),
        "control_plane": cx.node.spec.is_control_plane(),
    })
}

fn prepare(cx: &Context, out: &mut Builder) -> Result<()> {
    const SCRIPT: &str = "nodebake-prepare";
    let out = &mut out.on_change(Effect::LoadKernelSettings);
    // Debian starts only the scripts that this file lists, and without it follows the rc links.
    out.remove("/etc/init.d", [".depend.start", ".depend.stop"])?;
    ScriptSettings::default()
        .set("BIN", &cx.node.layout.bin)
        .set("MODULES_FILE", MODULES_FILE)
        .set("SYSCTL_FILE", SYSCTL_FILE)
        .set("IS_CONTROL_PLANE", cx.node.spec.is_control_plane())
        .write(out, SCRIPT)?;
    install_init_script(cx, out, SCRIPT, || cx.templates.script(SCRIPT), 94)
}

/// `text` is asked for only once the node's family is known to have init scripts.
fn install_init_script(
    cx: &Context,
    out: &mut Entries,
    name: &str,
    text: impl FnOnce() -> Result<String>,
    order: u8,
) -> Result<()> {
    let rc_parent = match cx.node.os_family {
        OsFamily::Debian => "/etc",
        OsFamily::Redhat => "/etc/rc.d",
        OsFamily::Other => {
            let message =
                "nodebake has init scripts only for the debian and redhat families; use systemd";
            return Err(cx.node.fault(&["initSystem"], message));
        }
    };
    let script = format!("/etc/init.d/{name}");
    out.service(name, &script, 0o755, text()?)?;
    for level in 0..=6 {
        let link = if (2..=5).contains(&level) {
            format!("S{order}")
        } else {
            format!("K{:02}", 100 - order)
        };
        out.link(format!("{rc_parent}/rc{level}.d/{link}{name}"), &script)?;
    }
    Ok(())
}
