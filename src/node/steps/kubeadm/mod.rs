//! The steps of an image that kubeadm finishes after boot.

mod kubelet;
mod patch;
mod reset;
mod settings;

use nodebake_core::plan::Effect;

use super::base::install_program;
use super::gate::conditions;
use super::when::LINUX;
use super::{ARTIFACTS, Gate, Step};

conditions! {
    KUBEADM: "kubeadm bootstrap", |node| !node.cluster.is_static();
}

pub const STEPS: &[&[Step]] = &[
    settings::STEPS,
    PROGRAMS,
    kubelet::STEPS,
    patch::STEPS,
    reset::STEPS,
];

const PROGRAMS: &[Step] = &[
    Step {
        name: "kubeadm-binaries",
        summary: "kubeadm and kubectl, unless `packages` has them",
        tags: &["kubeadm", ARTIFACTS],
        gate: Gate::when(&[LINUX, KUBEADM]),
        run: |cx, out| {
            let out = &mut out.on_change(Effect::NewImage);
            install_program(cx, out, "kubeadm")?;
            install_program(cx, out, "kubectl")
        },
    },
    Step {
        name: "kubernetes-version",
        summary: "`/etc/kubernetes-version`",
        tags: &["kubeadm"],
        gate: Gate::when(&[LINUX, KUBEADM]),
        run: |cx, out| {
            let text = format!("{}\n", cx.node.version);
            out.on_change(Effect::NewImage)
                .file("/etc/kubernetes-version", 0o644, text)
        },
    },
];
