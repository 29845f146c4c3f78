//! The API objects of cluster DNS.

use anyhow::Result;
use serde_json::{Value, json};

use super::binding;
use crate::node::steps::Context;

/// Tools find cluster DNS by this label and Service name, whichever server is behind them.
const APP: &str = "kube-dns";

pub fn objects(cx: &Context) -> Result<Vec<Value>> {
    let shared = cx.node.cluster_settings();
    let corefile = cx.render(
        "Corefile",
        json!({"domain": shared.dns_domain, "upstreams": shared.dns.upstreams}),
    )?;
    let metadata =
        |name| json!({"name": name, "namespace": "kube-system", "labels": {"k8s-app": APP}});
    let watch = |group, resources: &[&str]| json!({"apiGroups": [group], "resources": resources, "verbs": ["list", "watch"]});
    let port = |name, port, protocol| json!({"name": name, "port": port, "protocol": protocol});
    Ok(vec![
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata("coredns")}),
        json!({
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": "ClusterRole",
            "metadata": {"name": "nodebake:coredns"},
            "rules": [watch("", &["endpoints", "namespaces", "pods", "services"]), watch("discovery.k8s.io", &["endpointslices"])],
        }),
        binding(
            "coredns",
            "nodebake:coredns",
            json!({"kind": "ServiceAccount", "name": "coredns", "namespace": "kube-system"}),
        ),
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata("coredns"), "data": {"Corefile": corefile}}),
        json!({
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": metadata("coredns"),
            "spec": {
                "replicas": 2,
                "selector": {"matchLabels": {"k8s-app": APP}},
                "template": {"metadata": {"labels": {"k8s-app": APP}}, "spec": pod(&cx.node.images.coredns)},
            },
        }),
        json!({
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": metadata(APP),
            "spec": {
                "clusterIP": cx.node.cluster.dns_address,
                "selector": {"k8s-app": APP},
                "ports": [port("dns", 53, "UDP"), port("dns-tcp", 53, "TCP"), port("metrics", 9153, "TCP")],
            },
        }),
    ])
}

fn pod(image: &str) -> Value {
    let tolerate =
        |role| json!({"key": format!("node-role.kubernetes.io/{role}"), "effect": "NoSchedule"});
    let apart = json!({"labelSelector": {"matchLabels": {"k8s-app": APP}}, "topologyKey": "kubernetes.io/hostname"});
    json!({
        "serviceAccountName": "coredns",
        "priorityClassName": "system-cluster-critical",
        "dnsPolicy": "Default",
        "nodeSelector": {"kubernetes.io/os": "linux"},
        "tolerations": [tolerate("master"), tolerate("control-plane")],
        "affinity": {"podAntiAffinity": {
            "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "podAffinityTerm": apart}],
        }},
        "volumes": [{"name": "config", "configMap": {"name": "coredns"}}],
        "containers": [{
            "name": "coredns",
            "image": image,
            "imagePullPolicy": "IfNotPresent",
            "args": ["-conf", "/etc/coredns/Corefile"],
            "volumeMounts": [{"name": "config", "mountPath": "/etc/coredns", "readOnly": true}],
            "resources": {"requests": {"cpu": "100m", "memory": "70Mi"}, "limits": {"memory": "170Mi"}},
            "securityContext": {
                "allowPrivilegeEscalation": false,
                "readOnlyRootFilesystem": true,
                "capabilities": {"drop": ["ALL"], "add": ["NET_BIND_SERVICE"]},
            },
            "livenessProbe": {
                "httpGet": {"path": "/health", "port": 8080},
                "initialDelaySeconds": 60,
                "timeoutSeconds": 5,
                "failureThreshold": 5,
            },
            "readinessProbe": {"httpGet": {"path": "/ready", "port": 8181}, "periodSeconds": 2, "timeoutSeconds": 5},
        }],
    })
}
