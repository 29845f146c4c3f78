//! kube-proxy, as a service. With kubeadm it is the cluster's to run.

use anyhow::Result;
use serde_json::json;

use super::WINDOWS;
use super::layout::{BIN, CA, KUBELET_PKI, PRIVATE, own_directories, portable};
use super::service::{self, Program};
use crate::document::to_yaml;
use crate::release::{Component, rules};
use crate::steps::kubernetes::{Args, feature_gates, joined, kubeconfig, merged};
use crate::steps::when::{KUBE_PROXY, STATIC};
use crate::steps::{ARTIFACTS, Builder, Context, Gate, Step};

const PROGRAM: &str = "kube-proxy.exe";
const CONFIG_FILE: &str = "/etc/kubernetes/kube-proxy-config.yaml";
const KUBECONFIG: &str = "/etc/kubernetes/kube-proxy.conf";

pub const STEPS: &[Step] = &[
    Step {
        name: "windows-kube-proxy-binary",
        summary: "`kube-proxy.exe`",
        tags: &["kube-proxy", ARTIFACTS],
        gate: Gate::when(&[WINDOWS, STATIC, KUBE_PROXY]),
        run: |_, out| out.program(format!("{BIN}/{PROGRAM}"), PROGRAM),
    },
    Step {
        name: "windows-kube-proxy-config",
        summary: "`kube-proxy-config.yaml`, in mode `kernelspace`, and a kubeconfig that uses the kubelet's certificate",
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
    let node = cx.node;
    let gates = feature_gates(node, []);
    let says_service = service::is_native(cx) && cx.under(&rules::WINDOWS_PROXY_SERVICE_FIELD);
    let ours = json!({
        "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
        "kind": "KubeProxyConfiguration",
        "bindAddress": node.addresses.first(),
        "clientConnection": {"kubeconfig": portable(cx, KUBECONFIG)},
        "clusterCIDR": joined(node.shared().pod_subnet.iter()),
        "featureGates": (!gates.is_empty()).then_some(gates),
        "mode": "kernelspace",
        "windowsRunAsService": says_service.then_some(true),
    });
    let config = merged(ours, &node.spec.kube_proxy.config)?;
    out.file(CONFIG_FILE, 0o600, to_yaml(&config)?)?;

    let pair = portable(cx, &format!("{KUBELET_PKI}/kubelet-client-current.pem"));
    let text = kubeconfig::document(
        &node.shared().name,
        json!({"server": node.api_endpoint()?.url(), "certificate-authority": portable(cx, CA)}),
        "kubelet",
        json!({"client-certificate": pair, "client-key": pair}),
    )?;
    out.file(KUBECONFIG, 0o600, text)
}

fn service(cx: &Context, out: &mut Builder) -> Result<()> {
    let node = cx.node;
    own_directories(out, &[("/var/log/kube-proxy", PRIVATE)])?;
    let program = Program {
        component: Component::KubeProxy,
        name: "kube-proxy",
        section: "kubeProxy",
        extra_args: &node.spec.kube_proxy.extra_args,
        depends_on: "kubelet",
        start_script: "StartKubeProxy.ps1",
    };
    let mut args = Args::default();
    args.set("config", portable(cx, CONFIG_FILE))
        .set("v", 2)
        .set_if(!node.spec.is_generic(), "hostname-override", node.name);
    program.install(cx, out, &program.args(cx, args)?).map(drop)
}
