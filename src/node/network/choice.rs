//! The choice of a cluster's network plugin, and what the state remembers of it.

use serde::{Deserialize, Serialize};

use crate::node::provider::Platform;
use crate::spec::{Bootstrap, NetworkPlugin, NodeSpec, Role, Runtime, Spec};

/// What the state knows of the pod network.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum RememberedNetwork {
    Chosen(NetworkPlugin),
    /// The cluster was made before the choice was stored. Its default then depended on whether it had only one node.
    OfOnlyNode(String),
    OfSeveralNodes,
}

#[derive(Clone, Copy)]
pub struct Network {
    pub plugin: NetworkPlugin,
    /// Whether no node of the cluster has been made yet.
    pub is_new: bool,
    /// Whether an add-on that is not downloaded yet might hold a plugin. If so, the state must not
    /// remember this choice.
    pub is_a_guess: bool,
    /// The spec's `binaries` have `calico`. The user then brings Calico's manifest too.
    pub has_own_calico: bool,
}

impl Network {
    pub fn to_remember(self) -> Option<RememberedNetwork> {
        (!self.is_a_guess).then_some(RememberedNetwork::Chosen(self.plugin))
    }

    /// The network, as far as the spec alone tells.
    pub fn stated(spec: &Spec) -> Self {
        Self {
            plugin: spec.cluster.network_plugin.unwrap_or(NetworkPlugin::None),
            is_new: true,
            is_a_guess: false,
            has_own_calico: false,
        }
    }
}

/// The plugin of a cluster whose spec names none. `addons_hold_one` is asked only if the answer matters.
pub fn default_plugin(
    spec: &Spec,
    remembered: Option<&RememberedNetwork>,
    addons_hold_one: impl FnOnce() -> bool,
) -> NetworkPlugin {
    let suits_bridge = match remembered {
        Some(RememberedNetwork::Chosen(plugin)) => return *plugin,
        Some(RememberedNetwork::OfSeveralNodes) => false,
        Some(RememberedNetwork::OfOnlyNode(name)) => {
            let mut nodes = spec.nodes.iter();
            nodes.any(|(own, node)| **own == **name && ran_pods_alone(node))
        }
        None => !needs_overlay_network(spec),
    };
    let has_static_bootstrap = spec.kubernetes.bootstrap == Bootstrap::Static;
    if has_static_bootstrap
        && suits_bridge
        && !spec.nodes.values().any(has_own_config)
        && !addons_hold_one()
    {
        NetworkPlugin::Bridge
    } else {
        NetworkPlugin::None
    }
}

/// Whether the cluster has several nodes, on a platform that drops packets with a pod's address.
pub fn needs_overlay_network(spec: &Spec) -> bool {
    let has_several = spec.nodes.len() > 1 || spec.nodes.values().any(NodeSpec::is_generic);
    let mut providers = spec.nodes.values().filter_map(|node| node.provider);
    has_several && providers.any(|provider| !Platform::of(provider).passes_pod_addresses)
}

/// Whether the node's `files` configure a network plugin.
pub fn has_own_config(node: &NodeSpec) -> bool {
    let mut paths = node.files.iter().map(|file| file.path.0.as_path());
    paths.any(|path| path.starts_with(&*node.paths.cni_config))
}

/// Whether a one-node cluster whose state has no stored choice got `bridge` by default.
fn ran_pods_alone(node: &NodeSpec) -> bool {
    node.is_control_plane()
        && node.roles.contains(&Role::Worker)
        && node.runtime == Runtime::Containerd
}
