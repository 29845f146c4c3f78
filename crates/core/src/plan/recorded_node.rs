//! Which node an image is, for the commands that have an image and no spec.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::platform::{Provider, keywords};
use crate::values::Endpoint;

/// The node that an image was baked for. This is part of the record, so a new field needs a
/// default.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct RecordedNode {
    pub cluster: String,
    pub name: String,
    pub provider: Option<Provider>,
    pub is_control_plane: bool,
    pub is_kubeadm: bool,
    /// The node's addresses, with the cluster's primary family first. A generic node has none.
    pub addresses: Vec<IpAddr>,
    /// The names or MAC addresses of the interfaces that `network` configures.
    pub cards: Vec<String>,
    pub gateways: Vec<IpAddr>,
    /// The device of `dataDisk`.
    pub data_disk: Option<String>,
    /// The devices of `disks`.
    pub disks: Vec<String>,
    /// A balancer outside the cluster, through which the node reaches the API.
    pub balancer: Option<Endpoint>,
    pub api_port: u16,
    /// Under `static`, the number of etcd members that run on control-plane nodes.
    pub etcd_members: usize,
    pub pod_network: Option<PodNetwork>,
    pub has_kube_proxy: bool,
    /// The cluster's DNS domain, or `None` unless the control plane applies CoreDNS.
    pub dns_domain: Option<String>,
    pub pod_subnets: Vec<IpNet>,
    pub image_repository: String,
    pub pause_image: String,
    pub etcd_image: String,
    /// The folders of programs, of Kubernetes' files, and of the CNI's configuration.
    pub bin_dir: String,
    pub config_dir: String,
    pub cni_config_dir: String,
}

keywords! {
    /// The part of the image that gives pods their addresses.
    PodNetwork { Bridge = "bridge", Addon = "addon" }
}
