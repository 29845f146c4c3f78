//! The steps, and the engine that runs them. A step does no I/O: it turns a node into Plan entries.

mod base;
mod builder;
mod containerd;
mod context;
mod control_plane;
mod filter;
mod gate;
mod kubeadm;
mod kubernetes;
mod linux;
mod user_files;
mod when;
mod windows;

use anyhow::Result;
use serde::Serialize;

use builder::Builder;
pub use context::Context;
pub use filter::TagFilter;
use gate::Gate;
pub use kubernetes::kubeconfig;

use crate::plan::Plan;
use crate::release::rules::Rule;
use crate::templates::Embedded;

/// The tag of every step that places a binary or a container image.
pub const ARTIFACTS: &str = "artifacts";

pub struct Step {
    /// Also works as a tag.
    pub name: &'static str,
    pub summary: &'static str,
    pub tags: &'static [&'static str],
    pub gate: Gate,
    run: fn(&Context, &mut Builder) -> Result<()>,
}

/// In the order in which they run. The preload is late, as it looks at the manifests before it.
pub fn all() -> impl Iterator<Item = &'static Step> {
    let groups = [
        linux::STEPS,
        base::STEPS,
        control_plane::STEPS,
        kubeadm::STEPS,
        windows::STEPS,
        &[user_files::STEPS],
        linux::LATE_STEPS,
        windows::LATE_STEPS,
        base::LAST_STEPS,
    ];
    groups.into_iter().flatten().copied().flatten()
}

pub fn templates() -> Vec<Embedded> {
    [
        linux::TEMPLATES,
        base::TEMPLATES,
        kubeadm::TEMPLATES,
        windows::TEMPLATES,
    ]
    .concat()
}

/// What the engine made of one node.
pub struct Planned {
    pub plan: Plan,
    pub steps: Vec<Outcome>,
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
pub struct Outcome {
    pub name: &'static str,
    pub summary: &'static str,
    pub tags: &'static [&'static str],
    pub ran: bool,
    pub reason: String,
    /// The release rules that the step asked about.
    #[serde(skip)]
    pub rules: Vec<&'static Rule>,
}

pub fn run(cx: &Context, filter: &TagFilter) -> Result<Planned> {
    let mut out = Builder::new(cx.node.spec.os);
    let mut steps = Vec::new();
    for step in all() {
        let unmet = step.gate.unmet(cx.node).map(|need| format!("needs {need}"));
        let skipped = unmet.or_else(|| filter.exclusion(step));
        if skipped.is_none() {
            out.step = step.name;
            (step.run)(cx, &mut out)?;
        }
        steps.push(Outcome {
            name: step.name,
            summary: step.summary,
            tags: step.tags,
            ran: skipped.is_none(),
            reason: skipped.unwrap_or_else(|| step.gate.to_string()),
            rules: cx.rules.take(),
        });
    }
    windows::finish(cx, &mut out)?;
    out.plan.check_claims()?;
    Ok(Planned {
        plan: out.plan,
        steps,
        warnings: cx.warnings.take(),
    })
}
