//! The leaf certificates that each node needs.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use nodebake_core::platform::keywords;
use serde::{Deserialize, Serialize};

use super::Authority;
use crate::node::{Cluster, Node};
use crate::spec::{KeyAlgorithm, Pki};

/// The names of the certificates. Each is written as `NAME.pem` and `NAME-key.pem`.
pub mod names {
    pub const KUBELET_SERVER: &str = "kubelet-server";
    pub const KUBE_PROXY: &str = "kube-proxy";
    pub const APISERVER: &str = "apiserver";
    pub const APISERVER_KUBELET_CLIENT: &str = "apiserver-kubelet-client";
    pub const APISERVER_ETCD_CLIENT: &str = "apiserver-etcd-client";
    pub const FRONT_PROXY_CLIENT: &str = "front-proxy-client";
    pub const SCHEDULER: &str = "kube-scheduler";
    pub const CONTROLLER_MANAGER: &str = "kube-controller-manager";
    pub const ADMIN: &str = "admin";
    pub const ETCD_SERVER: &str = "etcd-server";
    pub const ETCD_PEER: &str = "etcd-peer";
    pub const SERVICE_ACCOUNT: &str = "service-account";

    /// The keys that no worker may hold.
    pub const CONTROL_PLANE: [&str; 11] = [
        "ca",
        APISERVER,
        APISERVER_KUBELET_CLIENT,
        APISERVER_ETCD_CLIENT,
        FRONT_PROXY_CLIENT,
        SCHEDULER,
        CONTROLLER_MANAGER,
        ADMIN,
        ETCD_SERVER,
        ETCD_PEER,
        SERVICE_ACCOUNT,
    ];
}

/// A leaf's name, the user that it stands for, and its CA.
#[rustfmt::skip]
const CONTROL_PLANE_CLIENTS: [(&str, &str, Authority); 5] = [
    (names::APISERVER_KUBELET_CLIENT, "kube-apiserver-kubelet-client", Authority::Cluster),
    (names::APISERVER_ETCD_CLIENT, "kube-apiserver-etcd-client", Authority::Etcd),
    (names::FRONT_PROXY_CLIENT, "front-proxy-client", Authority::FrontProxy),
    (names::SCHEDULER, "system:kube-scheduler", Authority::Cluster),
    (names::CONTROLLER_MANAGER, "system:kube-controller-manager", Authority::Cluster),
];

const LOOPBACK: [&str; 3] = ["localhost", "127.0.0.1", "::1"];

keywords! { Usage { Client = "client", Server = "server", Both = "both" } }

/// All that goes into a leaf. A stored leaf is reused for as long as its request is the same.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Request {
    pub authority: Authority,
    pub usage: Usage,
    pub common_name: String,
    pub organization: Option<String>,
    pub sans: BTreeSet<String>,
    pub key_algorithm: KeyAlgorithm,
    pub lifetime_seconds: u64,
}

impl Request {
    pub(super) fn client(pki: &Pki, common_name: &str) -> Self {
        Self {
            authority: Authority::Cluster,
            usage: Usage::Client,
            common_name: common_name.to_owned(),
            organization: None,
            sans: BTreeSet::new(),
            key_algorithm: pki.key_algorithm,
            lifetime_seconds: pki.leaf_lifetime.0.as_secs(),
        }
    }

    fn in_group(self, group: Option<&str>) -> Self {
        Self {
            organization: group.map(str::to_owned),
            ..self
        }
    }

    fn by(self, authority: Authority) -> Self {
        Self { authority, ..self }
    }

    fn serving(self, usage: Usage, sans: impl IntoIterator<Item = String>) -> Self {
        Self {
            usage,
            sans: sans.into_iter().collect(),
            ..self
        }
    }
}

pub fn admin_request(pki: &Pki) -> Request {
    Request::client(pki, "kubernetes-admin").in_group(Some("system:masters"))
}

/// The name of the kubelet's client certificate.
pub fn kubelet_client(node: &Node) -> String {
    format!("node-{}", node.name)
}

/// The node's certificate requests, by name. No leaf names another node, so a change to one node
/// reissues only its own.
pub fn requests(node: &Node) -> Result<BTreeMap<String, Request>> {
    let spec = &node.cluster.spec;
    let client = |common_name: &str| Request::client(&spec.pki, common_name);
    let mut leaves = BTreeMap::new();
    if !node.cluster.has_static_bootstrap() {
        return Ok(leaves);
    }
    let mut add = |name: &str, request| drop(leaves.insert(name.to_owned(), request));
    if !node.spec.joins_by_token() {
        let user = client(&format!("system:node:{}", node.name));
        add(&kubelet_client(node), user.in_group(Some("system:nodes")));
        add(names::KUBE_PROXY, client("system:kube-proxy"));
    }
    if node.has_serving_certificate() {
        let serving = client(node.name).serving(Usage::Server, own_names(node));
        add(names::KUBELET_SERVER, serving);
    }
    if node.spec.is_control_plane() {
        control_plane(node, add);
    }
    for (name, extra) in &spec.pki.certificates {
        if !extra.is_for(node.spec) {
            continue;
        }
        let request = client(extra.common_name.as_deref().unwrap_or(name))
            .in_group(extra.organization.as_deref())
            .serving(Usage::Both, extra.sans.iter().map(ToString::to_string));
        if names::CONTROL_PLANE.contains(&&**name)
            || leaves.insert(name.to_string(), request).is_some()
        {
            return Err(spec.fault(
                &["pki", "certificates", name],
                "nodebake has a certificate of this name; choose another",
            ));
        }
    }
    Ok(leaves)
}

/// What every API server answers to, besides its own node's name and addresses.
pub fn api_names(cluster: &Cluster) -> impl Iterator<Item = String> {
    let shared = &cluster.spec.cluster;
    let fixed =
        LOOPBACK
            .into_iter()
            .chain(["kubernetes", "kubernetes.default", "kubernetes.default.svc"]);
    (fixed.map(String::from))
        .chain([format!("kubernetes.default.svc.{}", shared.dns_domain)])
        .chain(
            cluster
                .api_service_addresses
                .iter()
                .map(ToString::to_string),
        )
        .chain(shared.endpoint.iter().map(|endpoint| endpoint.host.clone()))
        .chain(shared.vip.iter().map(|vip| vip.address.to_string()))
        .chain(shared.api_sans.iter().map(ToString::to_string))
}

pub fn own_names(node: &Node) -> impl Iterator<Item = String> {
    node.addresses
        .iter()
        .map(ToString::to_string)
        .chain([node.name.to_owned()])
}

fn control_plane(node: &Node, mut add: impl FnMut(&str, Request)) {
    let pki = &node.cluster.spec.pki;
    let shared = node.cluster_settings();
    let client = |common_name: &str| Request::client(pki, common_name);
    let local = || own_names(node).chain(LOOPBACK.map(String::from));
    let api_names = own_names(node).chain(api_names(node.cluster));
    let api_server = client("kube-apiserver").serving(Usage::Server, api_names);
    add(names::APISERVER, api_server);
    for (name, user, authority) in CONTROL_PLANE_CLIENTS {
        if authority != Authority::Etcd || shared.etcd.external.is_none() {
            add(name, client(user).by(authority));
        }
    }
    add(names::ADMIN, admin_request(pki));
    if shared.etcd.external.is_none() {
        let member = client(node.name).by(Authority::Etcd);
        for name in [names::ETCD_SERVER, names::ETCD_PEER] {
            add(name, member.clone().serving(Usage::Both, local()));
        }
    }
}
