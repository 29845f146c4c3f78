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
mod planner;
mod preload;
mod record;
mod script;
mod site;
mod system_readers;
mod user_files;
mod when;
mod windows;

use anyhow::Result;

use builder::{Builder, Entries, SettingsFile};
use context::Context;
pub use control_plane::CIPHERS_ANNOTATION;
pub use filter::TagFilter;
use gate::Gate;
pub use kubernetes::{INPUTS_ANNOTATION, kubeconfig};
pub use linux::bridge::BRIDGE_TEMPLATE;
#[cfg(test)]
pub use planner::RUNS;
pub use planner::{Outcome, PlannedNode, Planner};

pub use site::site_script;

/// The tag of every step that places a binary or a container image.
pub const ARTIFACTS: &str = "artifacts";

/// The tag of a step that `--tags` does not leave out.
const ALWAYS: &str = "always";

#[derive(serde::Serialize)]
pub struct Step {
    /// The name also works as a tag.
    pub name: &'static str,
    pub summary: &'static str,
    pub tags: &'static [&'static str],
    #[serde(skip)]
    pub gate: Gate,
    #[serde(skip)]
    run: fn(&Context, &mut Builder) -> Result<()>,
}

/// All steps, in the order in which they run.
pub fn all() -> impl Iterator<Item = &'static Step> {
    naming().chain(listing())
}

/// The steps that run before `resolve`, and name programs and images by reference.
fn naming() -> impl Iterator<Item = &'static Step> {
    let groups = [
        linux::STEPS,
        site::STEPS,
        base::STEPS,
        control_plane::STEPS,
        kubeadm::STEPS,
        windows::STEPS,
        &[user_files::STEPS],
        base::LAST_STEPS,
    ];
    groups.into_iter().flatten().copied().flatten()
}

/// The steps that list files, and so run once the references have been resolved.
fn listing() -> impl Iterator<Item = &'static Step> {
    let groups = [
        linux::LISTING_STEPS,
        site::LISTING_STEPS,
        windows::LISTING_STEPS,
        &[record::STEPS],
    ];
    groups.into_iter().flatten().copied().flatten()
}
