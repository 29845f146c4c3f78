//! kube-proxy, as a static pod.

use anyhow::Result;
use nodebake_core::plan::Effect;
use serde_json::json;

use super::pki::write_client;
use crate::node::pki::names;
use crate::node::steps::kubernetes::{Overrides, Pod, any_address, kube_proxy, kubeconfig};
use crate::node::steps::when::{KUBE_PROXY, LINUX, STATIC};
use crate::node::steps::{Builder, Context, Gate, Step};
use crate::release::{Component, rules};
use crate::spec::ProxyMode;

const CONFIG_FILE: &str = "kube-proxy-config.yaml";
const KUBECONFIG: &str = "kube-proxy-kubeconfig.yaml";

pub const STEPS: &[Step] = &[
    Step {
        name: "kube-proxy-config",
        summary: "`kube-proxy-config.yaml`",
        tags: &["kube-proxy"],
        gate: Gate::when(&[LINUX, STATIC, KUBE_PROXY]),
        run: config,
    },
    Step {
        name: "kube-proxy-pod",
        summary: "`kube-proxy.manifest` and its kubeconfig, which uses kube-proxy's own certificate, or the kubelet's on a node that joins by token",
        tags: &["kube-proxy"],
        gate: Gate::when(&[LINUX, STATIC, KUBE_PROXY]),
        run: pod,
    },
];

fn config(cx: &Context, out: &mut Builder) -> Result<()> {
    let out = &mut out.on_change(Effect::restart_pod(Component::KubeProxy));
    let node = cx.node;
    let mode = node.spec.kube_proxy.mode;
    if mode == ProxyMode::Nftables && !cx.is_under_rule(&rules::NFTABLES) {
        let message = format!(
            "nftables needs Kubernetes {}; use iptables or ipvs",
            rules::NFTABLES.span
        );
        return Err(node.fault(&["kubeProxy", "mode"], message));
    }
    if mode == ProxyMode::Ipvs && cx.is_under_rule(&rules::IPVS_DEPRECATED) {
        cx.warn(node.warning(
            &["kubeProxy", "mode"],
            format!(
                "kube-proxy's mode ipvs is deprecated in Kubernetes {}",
                node.version
            ),
            "plan to move to nftables",
        ));
    }
    let needs_gate = mode == ProxyMode::Nftables && cx.is_under_rule(&rules::NFTABLES_GATE);
    let gate = needs_gate.then_some("NFTablesProxyMode");
    let address = node.addresses.first().map(ToString::to_string);
    let address = address.unwrap_or(any_address(node.cluster.is_primarily_ipv6()).into());
    let own = json!({"bindAddress": address, "mode": mode});
    let config = kube_proxy::config(cx, &node.layout.config_file(KUBECONFIG), gate, own);
    let secrecy = node.secrecy(&["kubeProxy"]);
    out.yaml(node.layout.config_file(CONFIG_FILE), &config, secrecy)
}

fn pod(cx: &Context, out: &mut Builder) -> Result<()> {
    let out = &mut out.on_change(Effect::restart_pod(Component::KubeProxy));
    const LOCK: &str = "/run/xtables.lock";
    let node = cx.node;
    let layout = &node.layout;
    let [config, kubeconfig] = [CONFIG_FILE, KUBECONFIG].map(|name| layout.config_file(name));
    let overrides = Overrides::of(cx, Component::KubeProxy);
    let args = overrides.over(kube_proxy::args(node, &config));
    let pod = Pod::of(cx, Component::KubeProxy, &args, &overrides)
        .privileged()
        .requests("50m", "64Mi")
        .reads([config, kubeconfig.clone(), layout.ca()])
        .reads_directory("/lib/modules")
        .volume(LOCK, LOCK, "FileOrCreate", true);
    let pod = if node.spec.joins_by_token() {
        // The pod mounts the directory, because the kubelet replaces the file when it rotates the certificate.
        let dir = node.kubelet_cert_dir();
        let pair = format!("{dir}/kubelet-client-current.pem");
        let text = kubeconfig::with_files(node, &layout.ca(), "kubelet", &pair, &pair)?;
        out.file(kubeconfig, 0o600, text)?;
        // This volume holds the pod back until the node has joined, which is quicker than leaving a crash loop.
        pod.reads_directory(dir)
            .volume(&pair, "/run/joined", "File", false)
    } else {
        let [.., cert, key] = write_client(cx, out, names::KUBE_PROXY, &kubeconfig)?;
        pod.reads([cert, key])
    };
    pod.write(cx, out, "kube-proxy.manifest")
}
