//! The keys at the top of a spec.

use std::collections::BTreeMap;
use std::path::PathBuf;

use nodebake_core::document::OneOrMore;
use nodebake_core::platform::{EngineName, keywords};
use nodebake_core::values::DnsName;

use super::artifacts::{ArtifactsSpec, BaseSpec};
use super::cluster::{ClusterSpec, Kubernetes};
use super::groups::Layer;
use super::node::NodeSpec;
use super::pki::{Pki, StateSpec};
use super::section::record;

keywords! { ApiVersion { V1 = "nodebake/v1" } }

record! {
    /// A nodebake spec.
    Settings {
        /// The version of this format.
        api_version: ApiVersion,
        /// Specs that this spec extends and overrides, lowest precedence first.
        #[serde(default, skip_serializing)]
        extends: OneOrMore<PathBuf>,
        /// The release, and how nodes are set up.
        kubernetes: Kubernetes,
        /// The settings that all nodes share.
        #[serde(default)]
        cluster: ClusterSpec,
        /// Keys and certificates.
        #[serde(default)]
        pki: Pki,
        /// How the state is kept.
        #[serde(default)]
        state: StateSpec,
        /// Binaries and container images.
        #[serde(default)]
        artifacts: ArtifactsSpec,
        /// The disk image that `bake` starts from, unless `--base` names one or the node has its own.
        #[serde(default)]
        base: Option<BaseSpec>,
        /// The engine that `bake` writes with, unless `--engine` names one. The default, `guestfs`, reads the base's filesystems in a virtual machine. `auto` is much faster, for a base that you trust.
        #[serde(default)]
        engine: Option<EngineName>,
        /// Any node setting, for every node.
        #[serde(default, skip_serializing)]
        defaults: Layer,
        /// Any node setting, for the nodes that list the group.
        #[serde(default)]
        groups: BTreeMap<String, Layer>,
        /// The nodes, by name.
        nodes: BTreeMap<DnsName, NodeSpec>,
    }
}

/// Returns the keys without a leading `defaults`, `groups.NAME` or `nodes.NAME`.
pub fn within_node<S: AsRef<str>>(keys: &[S]) -> &[S] {
    match keys {
        [first, rest @ ..] if first.as_ref() == "defaults" => rest,
        [first, _, rest @ ..] if ["groups", "nodes"].contains(&first.as_ref()) => rest,
        _ => keys,
    }
}
