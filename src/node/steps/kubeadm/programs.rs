//! kubeadm and kubectl, and the file that tells their version.

use nodebake_core::plan::Effect;

use crate::node::steps::base::install_program;
use crate::node::steps::when::{KUBEADM, LINUX};
use crate::node::steps::{ARTIFACTS, Gate, Step};

pub const STEPS: &[Step] = &[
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
