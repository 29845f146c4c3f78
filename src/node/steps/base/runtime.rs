//! containerd, runc, crictl and the CNI plugins, from the artifacts.

use anyhow::Result;
use nodebake_core::document::to_yaml;
use nodebake_core::plan::Lines;
use nodebake_core::plan::Reference;
use nodebake_core::plan::{Effect, OnChange};
use nodebake_core::platform::InitSystem;
use serde_json::json;

use super::programs::{install_program, is_packaged};
use crate::node::steps::gate::conditions;
use crate::node::steps::kubernetes::kubelet::uses_dockershim;
use crate::node::steps::linux::{install_unit, runtime};
use crate::node::steps::when::LINUX;
use crate::node::steps::{ARTIFACTS, Builder, Context, Gate, Step};

conditions! {
    INSTALL: "`containerd.install`", |node| node.installs_containerd();
    CRICTL: "`containerd.install` or kubeadm bootstrap",
        |node| node.installs_runtime() || !node.cluster.has_static_bootstrap();
    PLUGINS: "`containerd.install`, or a base without CNI plugins under kubeadm bootstrap or with no package for them", |node| {
        let base_lacks_them = node.base.lacks(|facts| facts.equipment.cni_bin_dir.as_ref() == Some(&node.layout.cni_bin));
        node.installs_runtime() || node.needs_upstream_plugins() || (!node.cluster.has_static_bootstrap() && base_lacks_them)
    };
}

pub const STEPS: &[Step] = &[
    Step {
        name: "containerd-binaries",
        summary: "containerd, its shims, `ctr` and runc",
        tags: &["runtime", "containerd", ARTIFACTS],
        gate: Gate::when(&[LINUX, INSTALL]),
        run: binaries,
    },
    Step {
        name: "containerd-unit",
        summary: "`containerd.service`, enabled",
        tags: &["runtime", "containerd", "init"],
        gate: Gate::when(&[LINUX, INSTALL]),
        run: unit,
    },
    Step {
        name: "cni-plugins",
        summary: "The standard CNI plugins",
        tags: &["runtime", "network", "cni", ARTIFACTS],
        gate: Gate::when(&[LINUX, PLUGINS]),
        run: cni_plugins,
    },
    Step {
        name: "crictl-binary",
        summary: "crictl",
        tags: &["runtime", ARTIFACTS],
        gate: Gate::when(&[LINUX, CRICTL]),
        run: |cx, out| install_program(cx, &mut out.on_change(OnChange::NOTHING), "crictl"),
    },
    Step {
        name: "crictl-config",
        summary: "`/etc/crictl.yaml`, with the runtime's socket",
        tags: &["runtime"],
        gate: Gate::when(&[LINUX, CRICTL]),
        run: crictl_config,
    },
];

fn binaries(cx: &Context, out: &mut Builder) -> Result<()> {
    const SHIM: &str = "containerd-shim-runc-v2";
    if let Some(version) = &cx.node.spec.containerd.version {
        out.on_change(OnChange::NOTHING)
            .setting("containerd.version", Lines::of([version]));
    }
    for name in ["ctr", "runc"] {
        install_program(cx, &mut out.on_change(OnChange::NOTHING), name)?;
    }
    let out = &mut out.on_change(Effect::RestartRuntime);
    for name in ["containerd", SHIM] {
        install_program(cx, out, name)?;
    }
    out.programs(&cx.node.layout.bin, Reference::Shims { besides: SHIM })
}

fn unit(cx: &Context, out: &mut Builder) -> Result<()> {
    let out = &mut out.on_change(Effect::RestartRuntime);
    let node = cx.node;
    if node.init_system != InitSystem::Systemd {
        let message = "nodebake installs containerd only under systemd; set this to false, and use a base or a package that brings containerd with its init script";
        return Err(node.fault(&["containerd", "install"], message));
    }
    install_unit(cx, out, "containerd.service", json!({"paths": node.layout}))
}

fn cni_plugins(cx: &Context, out: &mut Builder) -> Result<()> {
    let out = &mut out.on_change(OnChange::NOTHING);
    let node = cx.node;
    if is_packaged(cx, "kubernetes-cni") {
        return Ok(());
    }
    let except = node.cluster.network.has_own_calico.then_some("calico");
    out.programs(&node.layout.cni_bin, Reference::CniPlugins { except })
}

fn crictl_config(cx: &Context, out: &mut Builder) -> Result<()> {
    let out = &mut out.on_change(OnChange::NOTHING);
    let endpoint = if uses_dockershim(cx) {
        "unix:///var/run/dockershim.sock"
    } else {
        runtime::endpoint(cx.node)
    };
    let config = json!({"runtime-endpoint": endpoint, "image-endpoint": endpoint});
    out.file("/etc/crictl.yaml", 0o644, to_yaml(&config)?)
}
