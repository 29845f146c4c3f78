//! systemd units.

use anyhow::Result;
use serde_json::Value;

use crate::node::steps::{Context, Entries};

/// Writes the unit from the template of its name, and enables it.
pub fn install_unit(cx: &Context, out: &mut Entries, unit: &str, values: Value) -> Result<()> {
    enable_unit(out, unit, cx.render(unit, values)?)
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
