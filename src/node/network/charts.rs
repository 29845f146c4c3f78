//! The network plugins that `cluster.networkPlugin` installs: each plugin's upstream chart, and the
//! values that fit it to a cluster.

use std::net::Ipv4Addr;

use anyhow::Result;
use ipnet::IpNet;
use nodebake_core::platform::Os;
use nodebake_core::values::Endpoint;
use serde_json::{Value, json};

use crate::node::{Cluster, Layout};
use crate::spec::NetworkPlugin;

pub struct PluginChart {
    pub plugin: NetworkPlugin,
    pub repository: &'static str,
    pub chart: &'static str,
    pub version: &'static str,
    pub namespace: &'static str,
    /// The oldest minor of Kubernetes that `version` runs on.
    pub oldest_minor: u64,
    pub can_replace_kube_proxy: bool,
    /// The repositories of the images that the chart's operator starts. Their tag is the chart's version.
    pub operator_images: &'static [&'static str],
    values: fn(&Wiring) -> Value,
}

/// What a plugin must know of the cluster.
struct Wiring {
    ipv4: Option<PodRanges>,
    ipv6: Option<PodRanges>,
    /// Where a pod on any node's own network reaches the API, with no Service.
    api_from_nodes: Endpoint,
    /// Where a pod with an address of its own reaches the API, with no Service.
    api_from_pods: Endpoint,
    has_kube_proxy: bool,
    has_one_node: bool,
    cni_bin: String,
    cni_config: String,
}

struct PodRanges {
    subnet: IpNet,
    node_prefix: u8,
}

const CHARTS: [PluginChart; 3] = [
    PluginChart {
        plugin: NetworkPlugin::Flannel,
        repository: "https://flannel-io.github.io/flannel",
        chart: "flannel",
        version: "v0.28.9",
        namespace: "kube-flannel",
        oldest_minor: 17,
        can_replace_kube_proxy: false,
        operator_images: &[],
        values: flannel,
    },
    PluginChart {
        plugin: NetworkPlugin::Cilium,
        repository: "https://helm.cilium.io",
        chart: "cilium",
        version: "1.19.6",
        namespace: "kube-system",
        oldest_minor: 21,
        can_replace_kube_proxy: true,
        operator_images: &[],
        values: cilium,
    },
    PluginChart {
        plugin: NetworkPlugin::Calico,
        repository: "https://docs.tigera.io/calico/charts",
        chart: "tigera-operator",
        version: "v3.32.1",
        namespace: "tigera-operator",
        oldest_minor: 32,
        can_replace_kube_proxy: true,
        operator_images: &[
            "quay.io/calico/cni",
            "quay.io/calico/kube-controllers",
            "quay.io/calico/node",
            "quay.io/calico/typha",
        ],
        values: calico,
    },
];

fn flannel(wiring: &Wiring) -> Value {
    let subnet = |ranges: &Option<PodRanges>| {
        ranges
            .as_ref()
            .map(|ranges| ranges.subnet.to_string())
            .unwrap_or_default()
    };
    json!({
        "podCidr": subnet(&wiring.ipv4),
        "podCidrv6": subnet(&wiring.ipv6),
        "flannel": {"cniBinDir": wiring.cni_bin, "cniConfDir": wiring.cni_config},
    })
}

fn cilium(wiring: &Wiring) -> Value {
    let mut pools = json!({});
    for (family, ranges) in [("IPv4", &wiring.ipv4), ("IPv6", &wiring.ipv6)] {
        if let Some(ranges) = ranges {
            pools[format!("clusterPool{family}PodCIDRList")] = json!([ranges.subnet]);
            pools[format!("clusterPool{family}MaskSize")] = json!(ranges.node_prefix);
        }
    }
    json!({
        "ipam": {"mode": "cluster-pool", "operator": pools},
        "ipv4": {"enabled": wiring.ipv4.is_some()},
        "ipv6": {"enabled": wiring.ipv6.is_some()},
        "underlayProtocol": if wiring.ipv4.is_some() { "ipv4" } else { "ipv6" },
        "k8sServiceHost": wiring.api_from_nodes.host,
        "k8sServicePort": wiring.api_from_nodes.port,
        "kubeProxyReplacement": !wiring.has_kube_proxy,
        "cni": {"binPath": wiring.cni_bin, "confPath": wiring.cni_config},
        "operator": {"replicas": if wiring.has_one_node { 1 } else { 2 }},
    })
}

/// Returns Calico's values. VXLAN works on networks that block BGP and IP-in-IP. The parts that are
/// turned off are not needed for a pod network.
fn calico(wiring: &Wiring) -> Value {
    let pool = |ranges: &PodRanges| json!({"cidr": ranges.subnet, "encapsulation": "VXLAN", "natOutgoing": "Enabled"});
    let pools: Vec<Value> = wiring.ipv4.iter().chain(&wiring.ipv6).map(pool).collect();
    let mut values = json!({
        "installation": {
            "registry": "quay.io/",
            "flexVolumePath": "None",
            "cni": {"type": "Calico", "binDir": wiring.cni_bin, "confDir": wiring.cni_config},
            "calicoNetwork": {"bgp": "Disabled", "ipPools": pools},
        },
        "apiServer": {"enabled": false},
        "goldmane": {"enabled": false},
        "whisker": {"enabled": false},
    });
    if !wiring.has_kube_proxy {
        let Endpoint { host, port } = &wiring.api_from_pods;
        values["installation"]["calicoNetwork"]["linuxDataplane"] = json!("BPF");
        values["kubernetesServiceEndpoint"] = json!({"host": host, "port": port.to_string()});
    }
    values
}

impl PluginChart {
    pub fn of(plugin: NetworkPlugin) -> Option<&'static Self> {
        CHARTS.iter().find(|chart| chart.plugin == plugin)
    }

    pub fn values(&self, cluster: &Cluster) -> Result<Value> {
        let spec = &cluster.spec;
        let shared = &spec.cluster;
        let ranges = |is_ipv6: bool, node_prefix| {
            let mut subnets = shared.pod_subnet.iter().map(|subnet| subnet.0);
            let subnet = subnets.find(|subnet| subnet.addr().is_ipv6() == is_ipv6)?;
            Some(PodRanges {
                subnet,
                node_prefix,
            })
        };
        let mut linux_nodes = spec.nodes.values().filter(|node| node.os == Os::Linux);
        let layout = Layout::new(linux_nodes.next().unwrap_or(&Default::default()));
        let local_api = Endpoint::new(Ipv4Addr::LOCALHOST, shared.api_port);
        Ok((self.values)(&Wiring {
            ipv4: ranges(false, shared.node_prefix_ipv4),
            ipv6: ranges(true, shared.node_prefix_ipv6),
            api_from_nodes: shared.shared_endpoint().unwrap_or(local_api),
            api_from_pods: cluster.outside_endpoint()?,
            has_kube_proxy: cluster.has_kube_proxy(),
            has_one_node: spec.nodes.len() == 1,
            cni_bin: layout.cni_bin,
            cni_config: layout.cni_config,
        }))
    }
}

impl Cluster {
    /// The chart that `cluster.networkPlugin` stands for, unless the user brings the plugin.
    pub fn plugin_chart(&self) -> Option<&'static PluginChart> {
        PluginChart::of(self.network.plugin)
            .filter(|_| self.has_static_bootstrap() && !self.network.has_own_calico)
    }

    pub fn has_addons(&self) -> bool {
        !self.spec.cluster.addons.is_empty() || self.plugin_chart().is_some()
    }

    /// Whether any Linux node runs kube-proxy.
    pub fn has_kube_proxy(&self) -> bool {
        let mut nodes = self.spec.nodes.values();
        nodes.any(|node| node.os == Os::Linux && node.kube_proxy.enabled)
    }
}
