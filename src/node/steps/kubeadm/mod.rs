//! The steps of an image that kubeadm finishes after boot.

mod kubelet;
mod patch;
mod programs;
mod reset;
mod settings;

use super::Step;

pub const STEPS: &[&[Step]] = &[
    settings::STEPS,
    programs::STEPS,
    kubelet::STEPS,
    patch::STEPS,
    reset::STEPS,
];
