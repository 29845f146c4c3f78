//! What every Windows step plans with: its condition, its actions and its scripts.

use anyhow::Result;
use serde_json::Value;

use crate::node::steps::gate::conditions;
use crate::node::steps::{Context, Entries};
use nodebake_core::plan::{self, windows::Action};

conditions! {
    pub(super) WINDOWS: "Windows", |node| !node.is_linux();
}

pub(super) fn add(out: &mut Entries, action: Action) {
    out.add(plan::Action::Windows(action));
}

/// Renders a PowerShell script, with CRLF line ends and a byte order mark. Without that mark, Windows
/// PowerShell reads a script in the machine's legacy code page.
pub(super) fn script(cx: &Context, template: &str, values: Value) -> Result<String> {
    let text = cx.render(template, values)?;
    Ok(format!("\u{feff}{}", text.replace('\n', "\r\n")))
}
