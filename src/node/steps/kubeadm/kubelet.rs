//! The kubelet, waiting for the configuration that kubeadm will write.

use anyhow::Result;
use nodebake_core::plan::Effect;
use nodebake_core::platform::{InitSystem, OsFamily};
use serde_json::json;

use crate::node::Node;
use crate::node::steps::base::program_path;
use crate::node::steps::gate::conditions;
use crate::node::steps::kubernetes::{Args, Overrides, feature_gates, kubelet, node_ip};
use crate::node::steps::linux::{enable_unit, runtime};
use crate::node::steps::when::{KUBEADM, LINUX};
use crate::node::steps::{Builder, Context, Gate, Step};
use crate::release::Component;
use crate::release::rules::KUBELET_DROP_INS;

const DROP_IN_DIR: &str = "/etc/kubernetes/kubelet.conf.d";

conditions! {
    HAS_CONFIG: "`kubelet.config`", |node| !node.spec.kubelet.config.0.is_empty();
}

pub const STEPS: &[Step] = &[
    Step {
        name: "kubeadm-kubelet-unit",
        summary: "`kubelet.service`, enabled, and the drop-in that reads kubeadm's files",
        tags: &["kubeadm", "kubelet", "init"],
        gate: Gate::when(&[LINUX, KUBEADM]),
        run: unit,
    },
    Step {
        name: "kubeadm-kubelet-flags",
        summary: "`/etc/default/kubelet` or `/etc/sysconfig/kubelet`, with the cgroup driver, labels, taints and `extraArgs`",
        tags: &["kubeadm", "kubelet"],
        gate: Gate::when(&[LINUX, KUBEADM]),
        run: flags,
    },
    Step {
        name: "kubeadm-kubelet-config",
        summary: "`kubelet.config`, as a drop-in over the configuration that kubeadm writes",
        tags: &["kubeadm", "kubelet"],
        gate: Gate::when(&[LINUX, KUBEADM, HAS_CONFIG]).within(KUBELET_DROP_INS.span),
        run: config,
    },
];

fn flags_file(node: &Node) -> &'static str {
    match node.os_family {
        OsFamily::Redhat => "/etc/sysconfig/kubelet",
        OsFamily::Debian | OsFamily::Other => "/etc/default/kubelet",
    }
}

fn unit(cx: &Context, out: &mut Builder) -> Result<()> {
    let out = &mut out.on_change(Effect::NewImage);
    let node = cx.node;
    if node.init_system != InitSystem::Systemd {
        let message = "kubeadm controls the kubelet through systemd; use a base that has systemd, or `bootstrap: static`";
        return Err(node.fault(&["initSystem"], message));
    }
    let values = json!({
        "kubelet": program_path(cx, "kubelet"),
        "runtime_services": runtime::services(cx),
        "flags_file": flags_file(node),
    });
    let drop_in = cx.render("10-kubeadm.conf", values.clone())?;
    out.file(
        "/etc/systemd/system/kubelet.service.d/10-kubeadm.conf",
        0o600,
        drop_in,
    )?;
    enable_unit(
        out,
        "kubelet.service",
        cx.render("kubelet.kubeadm.service", values)?,
    )
}

fn flags(cx: &Context, out: &mut Builder) -> Result<()> {
    let out = &mut out.on_change(Effect::NewImage);
    let node = cx.node;
    let has_drop_in = (HAS_CONFIG.holds)(node) && cx.is_under_rule(&KUBELET_DROP_INS);
    let mut args = Args::default();
    // kubeadm takes the driver from the cluster's configuration, which knows nothing of this runtime.
    args.set("cgroup-driver", node.cgroup_driver())
        .set_if(has_drop_in, "config-dir", DROP_IN_DIR)
        .set_list("node-ip", node_ip::addresses(cx))
        .set_list("node-labels", kubelet::labels(node))
        .set_list("register-with-taints", &node.spec.taints)
        .set_feature_gates(&feature_gates(cx, Component::Kubelet, None));
    kubelet::set_cloud_flags(node, &mut args);
    let args = Overrides::of(cx, Component::Kubelet).over(args);
    kubelet::check_driver_flag(node, &args)?;
    if has_drop_in && args.get("config-dir") != Some(DROP_IN_DIR) {
        let message = "the kubelet would then not read kubelet.config; remove one of the two";
        return Err(node.fault(&["kubelet", "extraArgs", "config-dir"], message));
    }
    let values = json!({"args": args.words()});
    let text = cx.render("kubelet.default", values)?;
    out.text(
        flags_file(node),
        0o600,
        text,
        node.secrecy(&["kubelet", "extraArgs"]),
    )
}

fn config(cx: &Context, out: &mut Builder) -> Result<()> {
    let out = &mut out.on_change(Effect::NewImage);
    let node = cx.node;
    let header =
        json!({"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration"});
    let config = Overrides::of(cx, Component::Kubelet).config_over(&header);
    let driver = json!(node.cgroup_driver());
    let agrees = config
        .get("cgroupDriver")
        .is_none_or(|stated| *stated == driver);
    kubelet::must_agree(node, agrees, ["config", "cgroupDriver"], "cgroupDriver")?;
    let path = format!("{DROP_IN_DIR}/10-nodebake.conf");
    out.yaml(path, &config, node.secrecy(&["kubelet", "config"]))
}
