//! Network plugins.

use anyhow::Result;
use serde_json::json;

use crate::spec::{NetworkPlugin, Runtime};
use crate::steps::gate::conditions;
use crate::steps::when::LINUX;
use crate::steps::{ARTIFACTS, Builder, Context, Gate, Step};

pub const BRIDGE_TEMPLATE: &str = "/etc/containerd/bridge.conflist.template";

conditions! {
    BRIDGE: "the bridge plugin", |node| node.shared().network_plugin == NetworkPlugin::Bridge;
    CALICO: "Calico", |node| node.shared().network_plugin == NetworkPlugin::Calico;
    EXEC_PLUGIN: "`calico.execPlugin`", |node| node.shared().calico.exec_plugin;
}

pub const STEPS: &[Step] = &[
    Step {
        name: "cni-bridge",
        summary: "A bridge network that containerd fills in with the node's pod range",
        tags: &["network", "cni"],
        gate: Gate::when(&[LINUX, BRIDGE]),
        run: bridge,
    },
    Step {
        name: "calico-binaries",
        summary: "`calico` and `calico-ipam` among the CNI plugins",
        tags: &["network", "cni", "calico", ARTIFACTS],
        gate: Gate::when(&[LINUX, CALICO]),
        run: calico,
    },
    Step {
        name: "calico-exec-plugin",
        summary: "`calico` in the kubelet's old directory of exec plugins",
        tags: &["network", "cni", "calico", ARTIFACTS],
        gate: Gate::when(&[LINUX, CALICO, EXEC_PLUGIN]),
        run: |_, out| {
            let path = "/usr/libexec/kubernetes/kubelet-plugins/net/exec/calico/calico";
            out.program(path, "calico")
        },
    },
];

fn bridge(cx: &Context, out: &mut Builder) -> Result<()> {
    if cx.node.spec.runtime != Runtime::Containerd {
        let message = "only containerd can give the bridge plugin its pod range; use it, or choose another cluster.networkPlugin";
        return Err(cx.node.fault(&["runtime"], message));
    }
    out.directory(&cx.node.layout.cni_config, 0o755)?;
    out.file(
        BRIDGE_TEMPLATE,
        0o644,
        cx.render("bridge.conflist.template", json!({}))?,
    )
}

/// Calico builds both from one program, which tells them apart by its name.
fn calico(cx: &Context, out: &mut Builder) -> Result<()> {
    let dir = &cx.node.layout.cni_bin;
    let ipam = cx.supplied.get("calico-ipam").unwrap_or(&"calico");
    out.program(format!("{dir}/calico"), "calico")?;
    out.program(format!("{dir}/calico-ipam"), ipam)
}
