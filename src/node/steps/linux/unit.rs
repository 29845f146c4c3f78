//! systemd units.

use anyhow::Result;
use nodebake_core::platform::InitSystem;
use serde_json::{Value, json};

use crate::node::steps::script::write_script;
use crate::node::steps::{Context, Entries};

/// Writes the unit from the template of its name, and enables it.
pub fn install_unit(cx: &Context, out: &mut Entries, unit: &str, values: Value) -> Result<()> {
    enable_unit(out, unit, cx.render(unit, values)?)
}

/// Writes a script, and the unit of the same name that runs it at boot.
/// Under sysvinit, `nodebake-prepare` runs the script instead.
pub fn install_script(cx: &Context, out: &mut Entries, name: &str) -> Result<()> {
    let script = write_script(cx, out, name)?;
    match cx.node.init_system {
        InitSystem::Systemd => install_unit(
            cx,
            out,
            &format!("{name}.service"),
            json!({"script": script}),
        ),
        InitSystem::Sysvinit => Ok(()),
    }
}

pub fn enable_unit(out: &mut Entries, unit: &str, text: String) -> Result<()> {
    const UNITS: &str = "/etc/systemd/system";
    // The CIS benchmark wants the kubelet's unit private.
    let mode = if unit == "kubelet.service" {
        0o600
    } else {
        0o644
    };
    let path = format!("{UNITS}/{unit}");
    out.service(unit, &path, mode, text)?;
    out.link(format!("{UNITS}/multi-user.target.wants/{unit}"), path)
}
