//! The steps of a Windows worker.

mod apply;
mod checks;
mod entries;
mod first_boot;
mod kube_proxy;
mod kubelet;
mod layout;
mod needs;
mod runtime;
mod service;
mod site;

pub use checks::finish;
use entries::{WINDOWS, add, script};

use super::Step;

pub const STEPS: &[&[Step]] = &[
    layout::STEPS,
    needs::STEPS,
    runtime::STEPS,
    kubelet::STEPS,
    kube_proxy::STEPS,
    site::STEPS,
];

/// `apply.ps1` is made from all that the other steps planned.
pub const LISTING_STEPS: &[&[Step]] = &[first_boot::STEPS, apply::STEPS];
