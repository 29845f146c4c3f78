//! kube-apiserver.

use std::net::IpAddr;

use anyhow::Result;
use nodebake_core::plan::Effect;

use super::{ON_CONTROL_PLANE, Policies, common_args, encryption, etcd};
use crate::node::pki::{Authority, names};
use crate::node::steps::kubernetes::{Args, Overrides, Pod, Probes, any_address, joined, kubelet};
use crate::node::steps::linux::pki::{write_pair, write_public};
use crate::node::steps::user_files::UserFile;
use crate::node::steps::{Builder, Context, Gate, Step};
use crate::release::{Component, rules};
use crate::spec::KubeletServing;

/// A certificate of the API server, and the flags that name its two files.
struct KeyPair {
    leaf: &'static str,
    cert_flag: &'static str,
    key_flag: &'static str,
}

const KEY_PAIRS: [KeyPair; 4] = [
    KeyPair {
        leaf: names::APISERVER,
        cert_flag: "tls-cert-file",
        key_flag: "tls-private-key-file",
    },
    KeyPair {
        leaf: names::APISERVER_ETCD_CLIENT,
        cert_flag: "etcd-certfile",
        key_flag: "etcd-keyfile",
    },
    KeyPair {
        leaf: names::APISERVER_KUBELET_CLIENT,
        cert_flag: "kubelet-client-certificate",
        key_flag: "kubelet-client-key",
    },
    KeyPair {
        leaf: names::FRONT_PROXY_CLIENT,
        cert_flag: "proxy-client-cert-file",
        key_flag: "proxy-client-key-file",
    },
];

pub const STEPS: &[Step] = &[
    Step {
        name: "control-plane-keys",
        summary: "The service-account key and the front proxy's CA certificate",
        tags: &[
            "control-plane",
            "pki",
            "kube-apiserver",
            "kube-controller-manager",
        ],
        gate: Gate::when(ON_CONTROL_PLANE),
        run: shared_keys,
    },
    Step {
        name: "kube-apiserver-pod",
        summary: "`kube-apiserver.manifest`, its certificates, the key for Secrets, and the files for auditing, OIDC and admission",
        tags: &["control-plane", "kube-apiserver"],
        gate: Gate::when(ON_CONTROL_PLANE),
        run: pod,
    },
];

fn shared_keys(cx: &Context, out: &mut Builder) -> Result<()> {
    let out = &mut out.on_change(Effect::restart_pod(Component::ApiServer));
    write_public(cx, out, &Authority::FrontProxy.to_string())?;
    write_pair(cx, out, names::SERVICE_ACCOUNT, &[])
}

fn pod(cx: &Context, out: &mut Builder) -> Result<()> {
    let out = &mut out.on_change(Effect::restart_pod(Component::ApiServer));
    let node = cx.node;
    for leaf in [
        names::APISERVER,
        names::APISERVER_KUBELET_CLIENT,
        names::FRONT_PROXY_CLIENT,
    ] {
        write_pair(cx, out, leaf, &[])?;
    }
    let has_livez = cx.is_under_rule(&rules::STARTUP_PROBES);
    let overrides = Overrides::of(cx, Component::ApiServer);
    let mut args = args(cx)?;
    let policies = Policies::write(cx, out)?;
    encryption::configure(cx, out, &mut args)?;
    let args = overrides.over(args.with(&policies.args));
    let bound = args
        .get("bind-address")
        .and_then(|address| address.parse::<IpAddr>().ok());
    if bound.is_some_and(|address| !address.is_unspecified()) {
        let message = "this node reaches the API server at 127.0.0.1, and other nodes reach it at this node's address, so it must listen on both; remove this";
        cx.refuse(node.fault(&["apiServer", "extraArgs", "bind-address"], message));
    }
    let probes = Probes::of(&args, node.cluster_settings().api_port, has_livez);
    let probes = probes.map(|probes| {
        if admits_probes(cx, &args) {
            probes
        } else {
            probes.without_requests()
        }
    });
    let pod = Pod::of(cx, Component::ApiServer, &args, &overrides)
        .with_named_paths(policies.named)
        .with_secrecy(node.cluster.spec.secrecy(&["cluster", "oidc"]));
    let pod = (policies.folders.iter()).fold(pod, |pod, folder| {
        pod.volume(
            &folder.path,
            &folder.path,
            "DirectoryOrCreate",
            folder.is_written,
        )
    });
    pod.requests("250m", "256Mi")
        .annotated(encryption::CIPHERS_ANNOTATION, encryption::names(cx))
        .probes(probes)
        .reads_directory(&node.layout.certs)
        .with_cas_and_proxy(node)
        .mounts(&node.spec.api_server.mounts)
        .write(cx, out, "kube-apiserver.manifest")
}

/// Whether the API server answers the kubelet's probes. The probes have no credentials, and RBAC is what opens
/// the health paths to anonymous requests.
fn admits_probes(cx: &Context, args: &Args) -> bool {
    let mentions = |flag: &str, word: &str| {
        let path = args.get(flag)?;
        Some(
            UserFile::all(cx)
                .find(|file| file.path == path)
                .is_some_and(|file| file.text().contains(word)),
        )
    };
    let modes = args.items("authorization-mode");
    let is_open = modes
        .iter()
        .any(|mode| mode == "RBAC" || mode == "AlwaysAllow")
        || modes.is_empty();
    args.get("anonymous-auth") != Some("false")
        && mentions("authentication-config", "anonymous") != Some(true)
        && mentions("authorization-config", "RBAC").unwrap_or(is_open)
}

fn args(cx: &Context) -> Result<Args> {
    let node = cx.node;
    let layout = &node.layout;
    let shared = node.cluster_settings();
    let ca = |authority: Authority| layout.cert(&authority.to_string());
    let has_issuer = cx.is_under_rule(&rules::SERVICE_ACCOUNT_ISSUER);
    let mut args = common_args(cx, Component::ApiServer);
    args.set("advertise-address", node.address()?)
        .set("bind-address", any_address(node.cluster.has_ipv6()))
        .set("secure-port", shared.api_port)
        .set_if(
            cx.is_under_rule(&rules::APISERVER_INSECURE_PORT),
            "insecure-port",
            0,
        )
        .set("allow-privileged", true)
        .set("authorization-mode", "Node,RBAC")
        .set("enable-admission-plugins", "NodeRestriction")
        .set("enable-bootstrap-token-auth", true)
        .set("client-ca-file", ca(Authority::Cluster))
        .set("tls-cipher-suites", joined(kubelet::CIPHER_SUITES))
        .set("etcd-servers", etcd::servers(node))
        .set("etcd-cafile", ca(Authority::Etcd))
        .set(
            "kubelet-preferred-address-types",
            "InternalIP,ExternalIP,Hostname",
        )
        .set_if(
            node.cluster.kubelet_serving() == KubeletServing::Verified,
            "kubelet-certificate-authority",
            ca(Authority::Cluster),
        )
        .set("requestheader-client-ca-file", ca(Authority::FrontProxy))
        .set("requestheader-allowed-names", names::FRONT_PROXY_CLIENT)
        .set("requestheader-username-headers", "X-Remote-User")
        .set("requestheader-group-headers", "X-Remote-Group")
        .set("requestheader-extra-headers-prefix", "X-Remote-Extra-")
        .set(
            "service-account-key-file",
            layout.cert(names::SERVICE_ACCOUNT),
        )
        .set_if(
            has_issuer,
            "service-account-signing-key-file",
            layout.key(names::SERVICE_ACCOUNT),
        )
        .set_if(
            has_issuer,
            "service-account-issuer",
            format!("https://kubernetes.default.svc.{}", shared.dns_domain),
        )
        .set(
            "service-cluster-ip-range",
            joined(shared.service_subnet.iter()),
        )
        .set("service-node-port-range", shared.node_port_range);
    for pair in KEY_PAIRS {
        args.set(pair.cert_flag, layout.cert(pair.leaf))
            .set(pair.key_flag, layout.key(pair.leaf));
    }
    Ok(args)
}
