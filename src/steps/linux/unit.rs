//! systemd units.

use anyhow::Result;
use serde_json::Value;

use crate::steps::{Builder, Context};

/// Writes the unit from the template of its name, and enables it.
pub fn install_unit(cx: &Context, out: &mut Builder, unit: &str, values: Value) -> Result<()> {
    let path = format!("/etc/systemd/system/{unit}");
    // The CIS benchmark wants the kubelet's unit private.
    let mode = if unit == "kubelet.service" {
        0o600
    } else {
        0o644
    };
    out.service(unit, &path, mode, cx.render(unit, values)?)?;
    out.link(
        format!("/etc/systemd/system/multi-user.target.wants/{unit}"),
        path,
    )
}
