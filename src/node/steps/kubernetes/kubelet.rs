//! The kubelet's flags and configuration, as far as they are the same on every OS.

use anyhow::Result;
use serde_json::{Value, json};

use super::{Args, feature_gates, joined, node_ip};
use crate::node::Node;
use crate::node::steps::Context;
use crate::release::{Component, rules};
use crate::spec::FlagValues;
use crate::spec::{KubeletServing, Role};

/// The suites of TLS 1.2 with forward secrecy and authenticated encryption.
pub const CIPHER_SUITES: [&str; 6] = [
    "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256",
    "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256",
    "TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384",
    "TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384",
    "TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305",
    "TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305",
];

pub fn uses_dockershim(cx: &Context) -> bool {
    cx.node.spec.runtime.is_docker() && cx.is_under_rule(&rules::DOCKERSHIM)
}

/// The flags that say who the node is and how it reaches its runtime, at `endpoint`.
pub fn args(cx: &Context, endpoint: &str) -> Args {
    let node = cx.node;
    let remote = !uses_dockershim(cx);
    let taints = joined(taints(cx));
    // The flag outranks the configuration, so the user's must be added to all of the node's taints.
    let has_own = node
        .spec
        .kubelet
        .extra_args
        .value("register-with-taints")
        .is_some();
    let mut args = Args::default();
    args.set("v", 2)
        .set_if(!node.spec.is_generic(), "hostname-override", node.name)
        .set_list("node-ip", node_ip::addresses(cx))
        .set_list("node-labels", labels(node))
        .set_if(
            !taints.is_empty() && (has_own || !cx.is_under_rule(&rules::TAINTS_IN_CONFIG)),
            "register-with-taints",
            taints,
        )
        .set_if(
            cx.is_under_rule(&rules::PAUSE_FLAG),
            "pod-infra-container-image",
            &node.images.pause,
        )
        .set_if(!remote, "network-plugin", "cni")
        .set_if(
            remote && cx.is_under_rule(&rules::REMOTE_RUNTIME_FLAG),
            "container-runtime",
            "remote",
        )
        .set_if(
            remote && !cx.is_under_rule(&rules::RUNTIME_ENDPOINT_IN_CONFIG),
            "container-runtime-endpoint",
            endpoint,
        );
    args
}

/// Cluster API's templates for Azure name this path and the next.
pub const CREDENTIAL_PROGRAMS: &str = "/var/lib/kubelet/credential-provider";
pub const CREDENTIAL_CONFIG: &str = "/var/lib/kubelet/credential-provider-config.yaml";

pub fn set_cloud_flags(node: &Node, args: &mut Args) {
    let cloud = &node.spec.cloud;
    let has_helper = node.spec.cloud.credential_provider;
    args.set_if(cloud.external, "cloud-provider", "external")
        .set_if(
            has_helper,
            "image-credential-provider-bin-dir",
            CREDENTIAL_PROGRAMS,
        )
        .set_if(
            has_helper,
            "image-credential-provider-config",
            CREDENTIAL_CONFIG,
        );
}

pub fn labels(node: &Node) -> impl Iterator<Item = String> {
    let own = node
        .spec
        .labels
        .iter()
        .filter(|(key, _)| nodebake_core::values::kubelet_may_set(key));
    own.map(|(key, value)| format!("{key}={value}"))
}

pub fn check_pause_flag(node: &Node, args: &Args) -> Result<()> {
    let flag = "pod-infra-container-image";
    let agrees = args
        .get(flag)
        .is_none_or(|image| nodebake_core::oci::normalize(image) == node.images.pause);
    must_agree(node, agrees, ["extraArgs", flag], "kubernetes.images.pause")
}

pub fn check_driver_flag(node: &Node, args: &Args) -> Result<()> {
    let flag = "cgroup-driver";
    let driver = node.cgroup_driver().to_string();
    let agrees = args.get(flag).is_none_or(|stated| stated == driver);
    must_agree(node, agrees, ["extraArgs", flag], "cgroupDriver")
}

/// Refuses the kubelet's override at `keys`, if it makes the kubelet disagree with its runtime.
pub fn must_agree(node: &Node, agrees: bool, keys: [&str; 2], setting: &str) -> Result<()> {
    if agrees {
        return Ok(());
    }
    let message = format!(
        "this must agree with the container runtime; remove it, and set {setting}, which configures both"
    );
    Err(node.fault(&["kubelet", keys[0], keys[1]], message))
}

/// Returns nodebake's configuration for the kubelet. A null in the result marks a key that the later merge
/// leaves out.
pub fn config(cx: &Context, endpoint: &str, ca_file: &str) -> Value {
    let node = cx.node;
    let taints: Vec<_> = taints(cx).iter().map(|taint| taint_object(taint)).collect();
    let has_cri_dockerd =
        node.spec.runtime.is_docker() && cx.is_under_rule(&rules::CRI_DOCKERD_WEBSOCKETS);
    let gates = feature_gates(
        cx,
        Component::Kubelet,
        has_cri_dockerd.then_some(("ExtendWebSocketsToKubelet", false)),
    );
    let asks_for_certificate = !node.has_serving_certificate()
        && node.cluster.kubelet_serving() == KubeletServing::Verified;
    json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "address": node.cluster.has_ipv6().then_some("::"),
        "authentication": {
            "anonymous": {"enabled": false},
            "webhook": {"enabled": true},
            "x509": {"clientCAFile": ca_file},
        },
        "authorization": {"mode": "Webhook"},
        "clusterDNS": [node.cluster.dns_address],
        "clusterDomain": node.cluster_settings().dns_domain,
        "containerRuntimeEndpoint": cx.is_under_rule(&rules::RUNTIME_ENDPOINT_IN_CONFIG).then_some(endpoint),
        "featureGates": (!gates.is_empty()).then_some(gates),
        "readOnlyPort": 0,
        "registerWithTaints": (!taints.is_empty() && cx.is_under_rule(&rules::TAINTS_IN_CONFIG)).then_some(taints),
        // Rotation also lets the kubelet start the local balancer before its bootstrap is done.
        "rotateCertificates": true,
        "serverTLSBootstrap": asks_for_certificate.then_some(true),
        "tlsCipherSuites": CIPHER_SUITES,
    })
}

fn taints(cx: &Context) -> Vec<String> {
    let spec = cx.node.spec;
    let mut taints: Vec<_> = spec.taints.iter().map(ToString::to_string).collect();
    if !spec.roles.contains(&Role::Worker) {
        for (rule, role) in [
            (&rules::MASTER_TAINT, "master"),
            (&rules::CONTROL_PLANE_TAINT, "control-plane"),
        ] {
            taints.extend(
                cx.is_under_rule(rule)
                    .then(|| format!("node-role.kubernetes.io/{role}:NoSchedule")),
            );
        }
    }
    taints.sort();
    taints.dedup();
    taints
}

fn taint_object(taint: &str) -> Value {
    let (pair, effect) = taint.rsplit_once(':').unwrap_or_default();
    match pair.split_once('=') {
        Some((key, value)) => json!({"key": key, "value": value, "effect": effect}),
        None => json!({"key": pair, "effect": effect}),
    }
}
