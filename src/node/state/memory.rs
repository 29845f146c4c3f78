//! What the state remembers of the cluster, and the changes that a running cluster cannot follow.
//!
//! The state knows which images and updates were made, but not which were applied, so an update's
//! script does the final check on the node.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use nodebake_core::plan::{Barrier, Invariants, RunningProgram, version_number};
use nodebake_core::report::Warning;
use serde::{Deserialize, Serialize};

use crate::node::network::RememberedNetwork;
use crate::node::{Cluster, Node};
use crate::spec::NetworkPlugin;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterHistory {
    /// The values that all nodes' invariants share, by their keys in the spec's `cluster`.
    settings: BTreeMap<String, String>,
    /// The control-plane nodes.
    members: BTreeMap<String, IpAddr>,
    /// For each node, the invariants of its last image or update.
    versions: BTreeMap<String, Invariants>,
    /// The paths at which any node has had a file of the base replaced. An update can bring those back.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub replaced: BTreeSet<String>,
    /// This is `None` until the cluster's first node is made.
    #[serde(default)]
    pub network: Option<RememberedNetwork>,
}

impl ClusterHistory {
    pub fn name(&self) -> Option<&str> {
        self.settings.get("name").map(String::as_str)
    }

    pub(super) fn node_names(&self) -> impl Iterator<Item = &str> {
        self.versions.keys().map(String::as_str)
    }

    pub(super) fn network_plugin(&self) -> Option<NetworkPlugin> {
        match self.network {
            Some(RememberedNetwork::Chosen(plugin)) => Some(plugin),
            _ => None,
        }
    }

    /// Returns the history as it will be once images or updates of `nodes` have been made.
    pub fn after<'n>(
        &self,
        cluster: &Cluster,
        nodes: impl IntoIterator<Item = &'n Node<'n>>,
    ) -> Self {
        let names: BTreeSet<&str> = cluster.spec.nodes.keys().map(|name| &**name).collect();
        let mut versions = self.versions.clone();
        versions.retain(|name, _| names.contains(name.as_str()));
        for node in nodes {
            let mut invariants = node.invariants();
            // A run that opens no base does not forget what an earlier one found there.
            let earlier = versions.remove(node.name).map(|earlier| earlier.fixed);
            for (key, known) in earlier.into_iter().flatten() {
                if let Some(unknown @ None) = invariants.fixed.get_mut(&key) {
                    *unknown = known;
                }
            }
            invariants
                .fixed
                .retain(|key, value| value.is_some() && !is_of_cluster(key));
            versions.insert(node.name.to_owned(), invariants);
        }
        let settings = cluster.fixed_values();
        let members = cluster.control_planes.iter();
        Self {
            settings: settings
                .map(|(key, value)| (key.trim_start_matches("cluster.").to_owned(), value))
                .collect(),
            members: members
                .map(|member| (member.name.clone(), member.address))
                .collect(),
            versions,
            replaced: self.replaced.clone(),
            network: cluster.network.to_remember().or(self.network.clone()),
        }
    }

    /// Returns the changes in the spec that neither an update nor new images of `nodes` can apply.
    pub fn conflicts<'n>(
        &self,
        cluster: &Cluster,
        nodes: impl IntoIterator<Item = &'n Node<'n>>,
    ) -> Vec<Warning> {
        let spec = &cluster.spec;
        let next = Self::default().after(cluster, []);
        let mut found = Vec::new();
        for (key, was) in &self.settings {
            if next.settings.get(key) != Some(was) {
                found.push(spec.warning(
                    &["cluster", key],
                    format!("this state's cluster was made with {was}, which a running cluster cannot change"),
                    "restore that value, or use a separate --state for a different cluster",
                ));
            }
        }
        if let Some(was) = self
            .network_plugin()
            .filter(|was| *was != cluster.network.plugin)
        {
            found.push(spec.warning(
                &["cluster", "networkPlugin"],
                format!("this state's cluster was made with {was}, and its pods cannot reach each other while nodes run different plugins"),
                "restore that value, or use a separate --state for a different cluster",
            ));
        }
        if spec.cluster.etcd.external.is_none() {
            found.extend(self.member_conflict(cluster, &next));
        }
        let nodes: Vec<&Node> = nodes.into_iter().collect();
        found.extend(nodes.iter().find_map(|node| self.version_conflict(node)));
        found.extend(nodes.iter().find_map(|node| self.etcd_conflict(node)));
        found
    }

    /// Returns the changes that a new image of `node` can apply, but an update cannot.
    pub fn breaches(&self, node: &Node) -> Vec<Warning> {
        let Some(last) = self.versions.get(node.name) else {
            return Vec::new();
        };
        let breaches = last.breaches(&node.invariants()).into_iter();
        let warnings = breaches.map(|breach| {
            let keys: Vec<&str> = breach.key.split('.').collect();
            let place = match keys[0] {
                "cluster" | "kubernetes" => node.cluster.spec.place(&keys),
                _ => node.place(&keys),
            };
            let cause = format!(
                "{} was last made with {}, and only a new image can change that",
                node.name, breach.was
            );
            Warning::new(place, cause, "bake the node, or restore that value")
        });
        warnings.collect()
    }

    /// The members that the spec no longer has, and that etcd still counts until they are removed.
    pub fn departed(&self, cluster: &Cluster) -> Vec<&str> {
        let members = &cluster.control_planes;
        let is_stacked = cluster.spec.cluster.etcd.external.is_none() && !members.is_empty();
        let names = self.members.keys().map(String::as_str);
        names
            .filter(|name| is_stacked && members.iter().all(|member| member.name != *name))
            .collect()
    }

    fn member_conflict(&self, cluster: &Cluster, next: &Self) -> Option<Warning> {
        let moved = (self.members.iter())
            .find(|(name, was)| next.members.get(*name).is_some_and(|now| now != *was));
        if let Some((name, was)) = moved {
            return Some(cluster.spec.warning(
                &["nodes", name, "address"],
                format!("etcd knows this member at {was}"),
                "restore that address, or add a member with another name and remove this one",
            ));
        }
        let departed = self.departed(cluster);
        (!departed.is_empty() && departed.len() == self.members.len()).then(|| {
            let cause = format!(
                "none of the control-plane nodes {} is left, so the new ones would start an empty cluster",
                departed.join(", ")
            );
            (cluster.spec).warning(&["nodes"], cause, "keep one until the new ones have joined")
        })
    }

    fn version_conflict(&self, node: &Node) -> Option<Warning> {
        let version_of = |name: &str| Some(&self.versions.get(name)?.kubernetes);
        let wanted = node.invariants();
        let own = version_of(node.name);
        let conflict = |subject: &str, minor: u64, barrier: Barrier| {
            let place = match node.spec.kubernetes.version {
                Some(_) => node.place(&["kubernetes", "version"]),
                None => node.cluster.spec.place(&["kubernetes", "version"]),
            };
            let cause = format!(
                "{subject} was last made with 1.{minor}, and {}",
                barrier.cause
            );
            Warning::new(place, cause, barrier.remedy)
        };
        // The control plane's bundles are made in the same run, so a worker may be one minor ahead of the history.
        let api_servers = self.members.keys().filter_map(|name| version_of(name));
        let oldest = api_servers.min_by_key(|version| version.minor).or(own)?;
        let mut skipped = wanted.skipped_minors(RunningProgram::ApiServer);
        if let Some(barrier) =
            skipped.find(|barrier| barrier.versions.contains(&version_number(oldest)))
        {
            return Some(conflict("the cluster", oldest.minor, barrier));
        }
        Some(conflict(
            node.name,
            own?.minor,
            wanted.barrier(RunningProgram::Kubelet, own?)?,
        ))
    }

    fn etcd_conflict(&self, node: &Node) -> Option<Warning> {
        let was = self.versions.get(node.name)?.etcd.as_ref()?;
        let barrier = node.invariants().barrier(RunningProgram::Etcd, was)?;
        Some(node.cluster.spec.warning(
            &["cluster", "etcd", "version"],
            format!(
                "{} has etcd {}, which {}",
                node.name,
                was.bare(),
                barrier.cause
            ),
            format!(
                "{}. To keep etcd as it is, set cluster.etcd.version to {}",
                barrier.remedy,
                was.bare()
            ),
        ))
    }
}

fn is_of_cluster(key: &str) -> bool {
    Invariants::OF_CLUSTER.contains(&key)
}
