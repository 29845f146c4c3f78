//! The traffic that a node must accept and forward, whichever firewall it has.

use std::net::{IpAddr, Ipv6Addr};

use ipnet::{IpNet, Ipv6Net};

use crate::node::Node;
use crate::node::site::private_ranges;
use crate::spec::{NetworkPlugin, ProxyMode, Traffic, Transport};

const LINK_LOCAL: IpNet = IpNet::V6(Ipv6Net::new_assert(
    Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 0),
    10,
));
const KUBELET_PORT: u16 = 10250;
const ETCD: Traffic = Traffic::ports(2379, 2380, Transport::Tcp);
/// A cloud's load balancer asks this port of kube-proxy whether the node is healthy.
const PROXY_HEALTH: Traffic = Traffic::tcp(10256);

/// What each plugin's nodes send to one another, with the chart's values that nodebake gives.
const PLUGIN_TRAFFIC: [(NetworkPlugin, &[Traffic]); 3] = [
    // VXLAN.
    (NetworkPlugin::Flannel, &[Traffic::udp(8472)]),
    // VXLAN, and the agents' health checks.
    (
        NetworkPlugin::Cilium,
        &[Traffic::udp(8472), Traffic::tcp(4240)],
    ),
    // VXLAN, and Typha.
    (
        NetworkPlugin::Calico,
        &[Traffic::udp(4789), Traffic::tcp(5473)],
    ),
];

/// One rule that accepts packets. A part that is `None` matches every packet.
#[derive(Clone, Copy)]
pub struct Opening {
    pub from: Option<IpNet>,
    pub to: Option<IpNet>,
    pub traffic: Option<Traffic>,
}

impl Opening {
    /// Whether the rule is for IPv6. A rule that names no subnet is for both families.
    pub fn is_ipv6(&self) -> Option<bool> {
        self.from.or(self.to).map(|subnet| subnet.addr().is_ipv6())
    }

    fn is_of_one_family(&self) -> bool {
        let ends = self.from.zip(self.to);
        ends.is_none_or(|(from, to)| from.addr().is_ipv6() == to.addr().is_ipv6())
    }
}

pub struct Openings {
    /// The rules for packets to the node itself.
    pub input: Vec<Opening>,
    pub forward: Vec<Opening>,
}

impl Openings {
    pub fn of(node: &Node) -> Self {
        let pods: Vec<_> = pod_subnets(node).into_iter().map(Some).collect();
        let nodes: Vec<_> = node_subnets(node).into_iter().map(Some).collect();
        let nodes_and_pods = [&nodes[..], &pods[..]].concat();
        let anywhere = [None];
        let mut input = Vec::new();
        for (sources, traffic) in [
            (&anywhere[..], from_anywhere(node)),
            (&nodes[..], from_nodes(node)),
            (&nodes_and_pods[..], from_nodes_and_pods(node)),
        ] {
            for traffic in traffic {
                let traffic = Some(traffic);
                input.extend(sources.iter().map(|&from| Opening {
                    from,
                    to: None,
                    traffic,
                }));
            }
        }
        // VRRP for IPv6 is sent from a link-local address, which is in none of the nodes' subnets.
        let vip = node.cluster_settings().vip.as_ref();
        if node.serves_vip() && vip.is_some_and(|vip| vip.address.0.is_ipv6()) {
            input.push(Opening {
                from: Some(LINK_LOCAL),
                to: None,
                traffic: Some(Traffic::VRRP),
            });
        }
        // IPVS makes each Service's address one of the node's own.
        if node.spec.kube_proxy.enabled && node.spec.kube_proxy.mode == ProxyMode::Ipvs {
            let services = node.cluster_settings().service_subnet.iter();
            let services: Vec<_> = services.map(|subnet| Some(subnet.0)).collect();
            input.extend(between(&pods, &services));
        }
        let forward = [between(&pods, &anywhere), between(&nodes, &pods)].concat();
        Self { input, forward }
    }
}

fn between(sources: &[Option<IpNet>], destinations: &[Option<IpNet>]) -> Vec<Opening> {
    let mut openings = Vec::new();
    for &from in sources {
        let traffic = None;
        openings.extend(destinations.iter().map(|&to| Opening { from, to, traffic }));
    }
    openings.retain(Opening::is_of_one_family);
    openings
}

/// The subnets that the cluster's nodes are in. Nodes may join later, so the default has all private addresses.
fn node_subnets(node: &Node) -> Vec<IpNet> {
    let stated = &node.spec.firewall.node_subnets;
    if !stated.is_empty() {
        return stated.iter().map(|subnet| subnet.0).collect();
    }
    let services = &node.cluster_settings().service_subnet;
    let is_of_cluster = |range: &IpNet| {
        let mut subnets = services.iter();
        subnets.any(|subnet| subnet.0.addr().is_ipv6() == range.addr().is_ipv6())
    };
    let private = private_ranges().filter(is_of_cluster);
    let public = public_addresses(node).into_iter().map(IpNet::from);
    private.chain(public).collect()
}

/// The addresses of the spec's nodes that are in no private range.
pub fn public_addresses(node: &Node) -> Vec<IpAddr> {
    let private: Vec<_> = private_ranges().collect();
    let nodes = node.cluster.spec.nodes.values();
    let addresses = nodes.flat_map(|other| other.address.iter().map(|address| address.0));
    addresses
        .filter(|address| !private.iter().any(|range| range.contains(address)))
        .collect()
}

/// The subnets of pods. Under kubeadm the default means nothing, as kubeadm's configuration chooses them.
pub fn pod_subnets(node: &Node) -> Vec<IpNet> {
    let is_stated = node
        .cluster
        .spec
        .written(&["cluster", "podSubnet"])
        .is_some();
    let subnets = node.cluster_settings().pod_subnet.iter();
    let subnets = subnets.filter(|_| is_stated || node.cluster.has_static_bootstrap());
    subnets.map(|subnet| subnet.0).collect()
}

/// The node's traffic from any source, for a message.
pub fn all_traffic(node: &Node) -> Vec<Traffic> {
    [
        from_anywhere(node),
        from_nodes(node),
        from_nodes_and_pods(node),
    ]
    .concat()
}

/// Whether the pod network is an add-on whose traffic between nodes neither nodebake nor the spec knows.
pub fn has_unknown_network(node: &Node) -> bool {
    let network = node.cluster.network;
    let is_alone = node.cluster.spec.nodes.len() == 1 && !node.spec.is_generic();
    let is_unknown = network.plugin == NetworkPlugin::None || network.has_own_calico;
    is_unknown && !is_alone && node.spec.firewall.ports.is_none()
}

/// Under kubeadm, each clone of a generic image learns its role only when it boots.
fn may_be_control_plane(node: &Node) -> bool {
    let is_undecided = !node.cluster.has_static_bootstrap() && node.spec.is_generic();
    node.spec.is_control_plane() || is_undecided
}

fn from_anywhere(node: &Node) -> Vec<Traffic> {
    let shared = node.cluster_settings();
    let range = &shared.node_port_range;
    let mut traffic = Vec::new();
    traffic.extend(may_be_control_plane(node).then_some(Traffic::tcp(shared.api_port)));
    traffic.extend(node.spec.cloud.external.then_some(PROXY_HEALTH));
    traffic.extend(
        [Transport::Tcp, Transport::Udp]
            .map(|transport| Traffic::ports(range.0, range.1, transport)),
    );
    traffic
}

fn from_nodes(node: &Node) -> Vec<Traffic> {
    let mut traffic = Vec::new();
    // A new member joins before the others are told of it, so the members' addresses would be too narrow.
    let has_etcd = may_be_control_plane(node) && node.cluster_settings().etcd.external.is_none();
    traffic.extend(has_etcd.then_some(ETCD));
    traffic.extend(node.serves_vip().then_some(Traffic::VRRP));
    for (plugin, of_plugin) in PLUGIN_TRAFFIC {
        if plugin == node.cluster.network.plugin {
            traffic.extend(of_plugin);
        }
    }
    traffic
}

fn from_nodes_and_pods(node: &Node) -> Vec<Traffic> {
    let port = node.kubelet_setting("port", "port");
    let port = port.and_then(|port| port.parse().ok());
    let mut traffic = vec![Traffic::tcp(port.unwrap_or(KUBELET_PORT))];
    traffic.extend(node.spec.firewall.ports.iter().flatten());
    traffic
}
