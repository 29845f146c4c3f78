//! The cluster's CAs, and which of them a node trusts.

use crate::node::Node;
use nodebake_core::platform::keywords;

keywords! {
    /// Each word is also the name of the CA's files.
    Authority { Cluster = "ca", Etcd = "etcd-ca", FrontProxy = "front-proxy-ca" }
}

impl Authority {
    pub const ALL: [Self; 3] = [Self::Cluster, Self::Etcd, Self::FrontProxy];

    /// The CAs of the state whose certificates the node holds.
    pub fn trusted_by(node: &Node) -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().filter(|authority| match authority {
            Self::Cluster => true,
            Self::Etcd => node.runs_etcd(),
            Self::FrontProxy => node.spec.is_control_plane(),
        })
    }
}
