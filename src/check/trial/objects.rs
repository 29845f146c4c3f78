//! The Kubernetes documents of a trial.

use std::net::IpAddr;

use anyhow::Result;
use nodebake_core::oci::ImageName;
use nodebake_core::values::Endpoint;
use serde_json::{Value, json};

use super::candidate::Candidate;
use crate::release::rules::{KUBEADM_PATCHES, KUBEADM_TIMEOUTS, SECCOMP_FIELD};

/// The timeout that kubeadm gets. It is long, so that the trial's own limit applies first.
const KUBEADM_TIMEOUT: &str = "4h";

/// A pod that runs the pause image, which every node has. It meets the `restricted` Pod Security level.
pub fn pod(name: &str, node: &str, candidate: &Candidate) -> Value {
    let seccomp = SECCOMP_FIELD
        .span
        .contains(&candidate.version)
        .then(|| json!({"type": "RuntimeDefault"}));
    let on_node = json!({"key": "metadata.name", "operator": "In", "values": [node]});
    json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": name},
        "spec": {
            "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {
                "nodeSelectorTerms": [{"matchFields": [on_node]}],
            }}},
            "tolerations": [{"operator": "Exists"}],
            "containers": [{
                "name": "pause", "image": candidate.subject.pause_image, "imagePullPolicy": "Never",
                "securityContext": {
                    "runAsNonRoot": true, "runAsUser": 65535, "allowPrivilegeEscalation": false,
                    "capabilities": {"drop": ["ALL"]}, "seccompProfile": seccomp,
                },
            }],
        },
    })
}

/// kubeadm's configuration for the machine that starts a cluster at `server`, or for one that joins it.
pub fn kubeadm(
    candidate: &Candidate,
    starts: bool,
    server: IpAddr,
    api_port: u16,
    token: &str,
) -> Result<String> {
    let subject = &candidate.subject;
    let version = &candidate.version;
    let has_patches = KUBEADM_PATCHES.span.contains(version);
    let has_timeouts = KUBEADM_TIMEOUTS.span.contains(version);
    // v1beta3 came with patches, and v1beta4 with timeouts.
    let api = format!(
        "kubeadm.k8s.io/v1beta{}",
        2 + u8::from(has_patches) + u8::from(has_timeouts)
    );
    let mut own = if starts {
        json!({
            "kind": "InitConfiguration", "bootstrapTokens": [{"token": token}],
            "localAPIEndpoint": {"advertiseAddress": server, "bindPort": api_port},
        })
    } else {
        json!({"kind": "JoinConfiguration", "discovery": {"bootstrapToken": {
            "token": token, "apiServerEndpoint": Endpoint::new(server, api_port), "unsafeSkipCAVerification": true,
        }}})
    };
    let pod_subnet = subject
        .pod_subnets
        .iter()
        .find(|subnet| subnet.addr().is_ipv4() == server.is_ipv4());
    let mut cluster = json!({
        "kind": "ClusterConfiguration",
        "kubernetesVersion": version,
        "imageRepository": subject.image_repository,
        "etcd": {"local": {"imageTag": ImageName(subject.etcd_image.clone()).tag()}},
        "networking": {"podSubnet": pod_subnet},
    });
    if has_patches {
        own["patches"] = json!({"directory": "/etc/kubernetes/patches"});
    }
    if has_timeouts {
        let waits = [
            "controlPlaneComponentHealthCheck",
            "kubeletHealthCheck",
            "kubernetesAPICall",
            "tlsBootstrap",
        ];
        own["timeouts"] = Value::from_iter(waits.map(|wait| (wait, KUBEADM_TIMEOUT)));
    } else {
        cluster["apiServer"] = json!({"timeoutForControlPlane": KUBEADM_TIMEOUT});
    }
    let mut text = String::new();
    for mut document in [own].into_iter().chain(starts.then_some(cluster)) {
        document["apiVersion"] = api.clone().into();
        text += &format!("---\n{}", nodebake_core::document::to_yaml(&document)?);
    }
    Ok(text)
}
