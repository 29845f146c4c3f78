//! What the state remembers of the cluster, and the changes that a running cluster cannot follow.
//!
//! It knows what was made, not what was applied, so an update's script has the last word.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::node::{Cluster, Node};
use crate::release::{ETCD_PATCH_BEFORE_3_6, Version};
use crate::report::Warning;

const ACCEPT: &str = ". If no such cluster runs, pass --accept-changes";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Memory {
    /// By their keys in the spec's `cluster`.
    settings: BTreeMap<String, String>,
    /// The control-plane nodes.
    members: BTreeMap<String, IpAddr>,
    /// For each node, what its last image or update had.
    versions: BTreeMap<String, Versions>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Versions {
    kubernetes: Version,
    etcd: Option<Version>,
}

impl Memory {
    pub fn name(&self) -> Option<&str> {
        self.settings.get("name").map(String::as_str)
    }

    /// This memory, once images or updates of `nodes` have been made.
    pub fn after(&self, cluster: &Cluster, nodes: &[Node]) -> Self {
        let shared = &cluster.spec.cluster;
        let list = |subnets: &[_]| Vec::from_iter(subnets.iter().map(ToString::to_string));
        let settings = [
            ("name", shared.name.to_string()),
            ("serviceSubnet", list(&shared.service_subnet).join(",")),
            ("podSubnet", list(&shared.pod_subnet).join(",")),
            ("dnsDomain", shared.dns_domain.to_string()),
        ];
        let members = cluster.control_planes.iter();
        let mut versions = self.versions.clone();
        let names = BTreeSet::from_iter(cluster.spec.nodes.keys().map(|name| &**name));
        versions.retain(|name, _| names.contains(name.as_str()));
        versions.extend(nodes.iter().map(|node| {
            let versions = Versions {
                kubernetes: node.version.clone(),
                etcd: node.etcd_version().filter(|_| node.runs_etcd()),
            };
            (node.name.to_owned(), versions)
        }));
        Self {
            settings: settings.map(|(key, value)| (key.to_owned(), value)).into(),
            members: members.map(|it| (it.name.clone(), it.address)).collect(),
            versions,
        }
    }

    /// Each has the place, the cause and the way forward.
    pub fn conflicts(&self, cluster: &Cluster, nodes: &[Node]) -> Vec<Warning> {
        let (spec, next) = (&cluster.spec, self.after(cluster, &[]));
        let mut found = Vec::new();
        for (key, was) in &self.settings {
            if next.settings.get(key) != Some(was) {
                found.push(spec.warning(
                    &["cluster", key],
                    format!("this state's cluster was made with {was}, which a running cluster cannot change"),
                    "put that back, or give another cluster its own --state",
                ));
            }
        }
        if spec.cluster.etcd.external.is_none() {
            found.extend(self.member_conflict(cluster, &next));
        }
        found.extend(nodes.iter().find_map(|node| self.version_conflict(node)));
        found.extend(nodes.iter().find_map(|node| self.etcd_conflict(node)));
        (found.iter_mut()).for_each(|it| it.remedy += ACCEPT);
        found
    }

    /// The members that the spec no longer has, and that etcd still counts until they are removed.
    pub fn departed(&self, cluster: &Cluster) -> Vec<&str> {
        let members = &cluster.control_planes;
        let is_stacked = cluster.spec.cluster.etcd.external.is_none() && !members.is_empty();
        let names = self.members.keys().map(String::as_str);
        Vec::from_iter(names.filter(|name| is_stacked && members.iter().all(|it| it.name != *name)))
    }

    fn member_conflict(&self, cluster: &Cluster, next: &Self) -> Option<Warning> {
        let moved = (self.members.iter())
            .find(|(name, was)| next.members.get(*name).is_some_and(|now| now != *was));
        if let Some((name, was)) = moved {
            return Some(cluster.spec.warning(
                &["nodes", name, "address"],
                format!("etcd knows this member at {was}"),
                "put that back, or add a member of another name and remove this one",
            ));
        }
        let departed = self.departed(cluster);
        (!departed.is_empty() && departed.len() == self.members.len()).then(|| {
            let cause = format!(
                "none of the control-plane nodes {} is left, so the new ones would found an empty cluster",
                departed.join(", ")
            );
            (cluster.spec).warning(&["nodes"], cause, "keep one until the new ones have joined")
        })
    }

    fn version_conflict(&self, node: &Node) -> Option<Warning> {
        let minor_of = |name: &str| Some(self.versions.get(name)?.kubernetes.minor);
        let api_servers = || self.members.keys().filter_map(|name| minor_of(name));
        let (own, wanted) = (minor_of(node.name), node.version.minor);
        let place = match node.spec.kubernetes.version {
            Some(_) => node.place(&["kubernetes", "version"]),
            None => node.cluster.spec.place(&["kubernetes", "version"]),
        };
        if let Some(own) = own.filter(|own| wanted < *own) {
            return Some(Warning::new(
                place,
                format!(
                    "{} was last made with 1.{own}, and Kubernetes cannot go back to 1.{wanted}",
                    node.name
                ),
                format!(
                    "stay with 1.{own}, or restore a snapshot from before the upgrade on new images"
                ),
            ));
        }
        // A worker may catch up with the control plane in one go.
        let oldest = api_servers().min().or(own)?;
        (wanted > oldest + 1).then(|| {
            Warning::new(
                place,
                format!("the cluster was last made with 1.{oldest}, and may skip no minor"),
                format!("update every control-plane node to 1.{} first", oldest + 1),
            )
        })
    }

    fn etcd_conflict(&self, node: &Node) -> Option<Warning> {
        let was = self.versions.get(node.name)?.etcd.as_ref()?;
        let wanted = node.etcd_version().filter(|_| node.runs_etcd())?;
        let step = match wanted.minor.checked_sub(was.minor) {
            None => format!("stay with 3.{}", was.minor),
            Some(1) if was.minor == 5 && was.patch < ETCD_PATCH_BEFORE_3_6 => {
                format!("update to 3.5.{ETCD_PATCH_BEFORE_3_6} or a later 3.5 first")
            }
            Some(0 | 1) => return None,
            Some(_) => format!("update to 3.{} first", was.minor + 1),
        };
        Some(node.cluster.spec.warning(
            &["cluster", "etcd", "version"],
            format!(
                "etcd was last made with {}, and cannot go from there to {}",
                was.bare(),
                wanted.bare()
            ),
            format!("{step}, with this setting"),
        ))
    }
}
