//! The steps of a Windows worker.

mod apply;
mod checks;
mod first_boot;
mod kube_proxy;
mod kubelet;
mod layout;
mod runtime;
mod service;
mod site;

use anyhow::Result;
use serde_json::Value;

pub use checks::finish;

use super::gate::conditions;
use super::{Context, Entries, Step};
use nodebake_core::plan::{self, windows::Action};

conditions! {
    WINDOWS: "Windows", |node| !node.is_linux();
}

pub const STEPS: &[&[Step]] = &[
    layout::STEPS,
    runtime::STEPS,
    kubelet::STEPS,
    kube_proxy::STEPS,
    site::STEPS,
];

/// `apply.ps1` is made from all that the other steps planned.
pub const LISTING_STEPS: &[&[Step]] = &[first_boot::STEPS, apply::STEPS];

fn add(out: &mut Entries, action: Action) {
    out.add(plan::Action::Windows(action));
}

/// Without a byte order mark, Windows PowerShell reads a script in the machine's old code page.
fn script(cx: &Context, template: &str, values: Value) -> Result<String> {
    let text = cx.render(template, values)?;
    Ok(format!("\u{feff}{}", text.replace('\n', "\r\n")))
}
