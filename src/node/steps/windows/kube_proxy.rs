//! kube-proxy, as a service. With kubeadm it is the cluster's to run.

use anyhow::Result;
use nodebake_core::plan::Effect;
use serde_json::{Value, json};

use super::WINDOWS;
use super::layout::{BIN, CA, KUBELET_PKI, PRIVATE, own_directories, slash_path};
use super::service::{self, Program};
use crate::node::pki::names::KUBE_PROXY as KUBE_PROXY_LEAF;
use crate::node::steps::kubernetes::{kube_proxy, kubeconfig};
use crate::node::steps::when::{KUBE_PROXY, STATIC};
use crate::node::steps::{ARTIFACTS, Builder, Context, Gate, Step};
use crate::release::{Component, rules};
use crate::spec::FlagValues;

const PROGRAM: &str = "kube-proxy.exe";
const CONFIG_FILE: &str = "/etc/kubernetes/kube-proxy-config.yaml";
const KUBECONFIG: &str = "/etc/kubernetes/kube-proxy.conf";

pub const STEPS: &[Step] = &[
    Step {
        name: "windows-kube-proxy-binary",
        summary: "`kube-proxy.exe`",
        tags: &["kube-proxy", ARTIFACTS],
        gate: Gate::when(&[WINDOWS, STATIC, KUBE_PROXY]),
        run: |_, out| {
            out.on_change(Effect::NewImage)
                .program(format!("{BIN}/{PROGRAM}"), PROGRAM)
        },
    },
    Step {
        name: "windows-kube-proxy-config",
        summary: "`kube-proxy-config.yaml`, in mode `kernelspace`, and a kubeconfig, which after a join by token uses the kubelet's certificate",
        tags: &["kube-proxy"],
        gate: Gate::when(&[WINDOWS, STATIC, KUBE_PROXY]),
        run: config,
    },
    Step {
        name: "windows-kube-proxy-service",
        summary: "The `kube-proxy` service, which restarts until the kubelet has its certificate",
        tags: &["kube-proxy"],
        gate: Gate::when(&[WINDOWS, STATIC, KUBE_PROXY]),
        run: service,
    },
];

fn config(cx: &Context, out: &mut Builder) -> Result<()> {
    let out = &mut out.on_change(Effect::NewImage);
    let node = cx.node;
    let says_service =
        service::runs_without_nssm(cx) && cx.is_under_rule(&rules::WINDOWS_PROXY_SERVICE_FIELD);
    let own = json!({
        "bindAddress": node.addresses.first(),
        "mode": "kernelspace",
        "windowsRunAsService": says_service.then_some(true),
    });
    let config = kube_proxy::config(cx, &slash_path(cx, KUBECONFIG), None, own);
    check_overlay(cx, &config);
    out.yaml(CONFIG_FILE, &config, node.secrecy(&["kubeProxy"]))?;

    let pair = slash_path(cx, &format!("{KUBELET_PKI}/kubelet-client-current.pem"));
    let (user, [cert, key]) = if node.spec.joins_by_token() {
        ("kubelet", [pair.clone(), pair])
    } else {
        (
            KUBE_PROXY_LEAF,
            super::kubelet::write_pair(cx, out, KUBE_PROXY_LEAF)?,
        )
    };
    let text = kubeconfig::with_files(node, &slash_path(cx, CA), user, &cert, &key)?;
    out.file(KUBECONFIG, 0o600, text)
}

/// On an overlay network kube-proxy exits unless it has an address to send from.
fn check_overlay(cx: &Context, config: &Value) {
    let text = |key: &str| {
        config
            .get("winkernel")?
            .get(key)?
            .as_str()
            .filter(|text| !text.is_empty())
    };
    let name = cx
        .node
        .spec
        .kube_proxy
        .extra_args
        .value("network-name")
        .or(text("networkName"));
    if name.is_none() {
        cx.warn(cx.node.warning(
            &["kubeProxy"],
            "on Windows kube-proxy exits without the name of the pod network, and is started again every ten seconds",
            "set kubeProxy.config.winkernel.networkName, or set `kubeProxy.enabled: false` and run the plugin's own kube-proxy pods",
        ));
    }
    let name = name.unwrap_or_default().to_lowercase();
    let asks_for_overlay = config.pointer("/featureGates/WinOverlay") == Some(&true.into());
    let keys = ["kubeProxy", "config", "winkernel"];
    let cause = "on an overlay network kube-proxy exits without `sourceVip`, an address that the network plugin reserves on each node";
    let remedy = "set it, or set `kubeProxy.enabled: false` and run the plugin's own kube-proxy pods, which find it at boot";
    if text("sourceVip").is_some() {
        return;
    }
    if ["vxlan", "overlay", "flannel.4096"]
        .iter()
        .any(|word| name.contains(word))
    {
        cx.refuse(cx.node.fault(&keys, format!("{cause}; {remedy}")));
    } else if asks_for_overlay {
        cx.warn(cx.node.warning(&keys, cause, remedy));
    }
}

fn service(cx: &Context, out: &mut Builder) -> Result<()> {
    let out = &mut out.on_change(Effect::NewImage);
    own_directories(out, &[("/var/log/kube-proxy", PRIVATE)])?;
    let program = Program {
        component: Component::KubeProxy,
        name: "kube-proxy",
        depends_on: "kubelet",
        start_script: "StartKubeProxy.ps1",
    };
    let args = kube_proxy::args(cx.node, &slash_path(cx, CONFIG_FILE));
    program.install(cx, out, &program.args(cx, args)).map(drop)
}
