//! Programs that come from the artifacts, or under kubeadm from Kubernetes' own packages.

use anyhow::Result;

use crate::node::Upstream;
use crate::node::steps::{Context, Entries};

pub(super) fn is_packaged(cx: &Context, package: &str) -> bool {
    !cx.node.cluster.has_static_bootstrap()
        && (cx.user_files.package(package).is_some() || cx.node.wants_package(package))
}

fn comes_in_a_package(cx: &Context, program: &str) -> bool {
    match program {
        "crictl" => is_packaged(cx, "cri-tools"),
        "kubeadm" | "kubectl" | "kubelet" => is_packaged(cx, program),
        _ => false,
    }
}

pub fn program_path(cx: &Context, name: &str) -> String {
    if comes_in_a_package(cx, name) {
        format!("/usr/bin/{name}")
    } else {
        cx.node.layout.program(name)
    }
}

pub fn install_program(cx: &Context, out: &mut Entries, name: &str) -> Result<()> {
    let is_kept =
        Upstream::of(name).is_some_and(|upstream| cx.node.keeps_program_of_base(upstream, name));
    if is_kept || comes_in_a_package(cx, name) {
        Ok(())
    } else {
        out.program(program_path(cx, name), name)
    }
}
