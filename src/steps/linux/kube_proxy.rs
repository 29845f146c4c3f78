//! kube-proxy, as a static pod.

use anyhow::Result;
use serde_json::json;

use super::pki::write_pair;
use crate::document::to_yaml;
use crate::pki::{Authority, names};
use crate::release::{Component, rules};
use crate::spec::ProxyMode;
use crate::steps::kubernetes::{Args, Pod, feature_gates, joined, kubeconfig, merged};
use crate::steps::when::{KUBE_PROXY, LINUX, STATIC};
use crate::steps::{Builder, Context, Gate, Step};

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
        summary: "`kube-proxy.manifest` and its kubeconfig: its own certificate, or on a token-joined node the kubelet's",
        tags: &["kube-proxy"],
        gate: Gate::when(&[LINUX, STATIC, KUBE_PROXY]),
        run: pod,
    },
];

fn config(cx: &Context, out: &mut Builder) -> Result<()> {
    let node = cx.node;
    let mode = node.spec.kube_proxy.mode;
    if mode == ProxyMode::Nftables && !cx.under(&rules::NFTABLES) {
        let message = format!(
            "nftables needs Kubernetes {}; use iptables or ipvs",
            rules::NFTABLES.span
        );
        return Err(node.fault(&["kubeProxy", "mode"], message));
    }
    if mode == ProxyMode::Ipvs && cx.under(&rules::IPVS_DEPRECATED) {
        cx.warn(format!(
            "kube-proxy's mode ipvs is deprecated in Kubernetes {}; plan to move to nftables",
            node.version
        ));
    }
    let needs_gate = mode == ProxyMode::Nftables && cx.under(&rules::NFTABLES_GATE);
    let gates = feature_gates(node, needs_gate.then_some(("NFTablesProxyMode", true)));
    let any_address = if node.cluster.is_primarily_ipv6() {
        "::"
    } else {
        "0.0.0.0"
    };
    let ours = json!({
        "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
        "kind": "KubeProxyConfiguration",
        "bindAddress": node.addresses.first().map_or(any_address.to_owned(), ToString::to_string),
        "clientConnection": {"kubeconfig": node.layout.config_file(KUBECONFIG)},
        "clusterCIDR": joined(node.shared().pod_subnet.iter()),
        "featureGates": (!gates.is_empty()).then_some(gates),
        "mode": mode,
    });
    out.file(
        node.layout.config_file(CONFIG_FILE),
        0o600,
        to_yaml(&merged(ours, &node.spec.kube_proxy.config)?)?,
    )
}

fn pod(cx: &Context, out: &mut Builder) -> Result<()> {
    let (node, layout) = (cx.node, &cx.node.layout);
    let mut args = Args::default();
    args.set("config", layout.config_file(CONFIG_FILE))
        .set("v", 2)
        .set_if(!node.spec.is_generic(), "hostname-override", node.name);
    let args = args.with_extra(
        cx,
        "kubeProxy",
        Some(Component::KubeProxy),
        &node.spec.kube_proxy.extra_args,
    )?;
    let pod = Pod::new(
        "kube-proxy",
        node.images.of(Component::KubeProxy),
        "kube-proxy",
        &args,
    )
    .privileged()
    .requests("50m", "64Mi")
    .reads([
        layout.config_file(CONFIG_FILE),
        layout.config_file(KUBECONFIG),
        layout.cert(&Authority::Cluster.to_string()),
    ])
    .reads_directory("/lib/modules")
    .volume(
        "/run/xtables.lock",
        "/run/xtables.lock",
        "FileOrCreate",
        true,
    );
    let (pod, kubeconfig) = if node.spec.joins_by_token() {
        // The directory, not the file: the kubelet replaces the file when it rotates the certificate.
        let dir = kubelet_cert_dir(cx);
        let pair = format!("{dir}/kubelet-client-current.pem");
        (
            // Holds the pod back until the node has joined; a crash loop would take longer to leave.
            pod.reads_directory(dir)
                .volume(&pair, "/run/joined", "File", false),
            kubeconfig::with_files(node, "kubelet", &pair, &pair)?,
        )
    } else {
        let leaf = names::KUBE_PROXY;
        write_pair(cx, out, leaf, &[])?;
        (
            pod.reads([layout.cert(leaf), layout.key(leaf)]),
            kubeconfig::for_leaf(node, leaf)?,
        )
    };
    out.file(layout.config_file(KUBECONFIG), 0o600, kubeconfig)?;
    pod.write(cx, out, "kube-proxy.manifest")
}

fn kubelet_cert_dir<'a>(cx: &Context<'a>) -> &'a str {
    let flag = cx
        .node
        .spec
        .kubelet
        .extra_args
        .0
        .get("cert-dir")
        .and_then(Option::as_deref);
    flag.and_then(<[_]>::last)
        .map_or("/var/lib/kubelet/pki", |dir| dir)
}
