//! Works out which dependency versions the lock file records for a cluster.

use std::collections::BTreeSet;

use crate::node::Cluster;
use crate::node::locked::LockedVersions;
use crate::release::{Dependency, Release};
use crate::spec::Spec;

/// The versions that the cluster's nodes get where the spec states none.
///
/// A version is recorded even if this run does not download it, as a run may be for one node or
/// one base, and a node pulls by itself the images that it is not given.
pub fn versions_in_use(cluster: &Cluster) -> LockedVersions {
    let locked = &cluster.locked.versions;
    let mut dependencies = Dependency::PROGRAMS.to_vec();
    // The images of a kubeadm cluster are those that its kubeadm asks for.
    if cluster.has_static_bootstrap() {
        dependencies.extend(Dependency::IMAGES);
    }
    let mut in_use = LockedVersions::default();
    for minor in minors_of(&cluster.spec) {
        let Some(release) = Release::for_minor(minor) else {
            continue;
        };
        for &dependency in &dependencies {
            in_use.record(
                dependency,
                minor,
                locked.version(dependency, minor, release),
            );
        }
    }
    if let Some(chart) = cluster.plugin_chart() {
        let plugin = chart.plugin.to_string();
        in_use.record_chart(&plugin, locked.chart(&plugin).unwrap_or(chart.version));
    }
    in_use
}

/// The minors of Kubernetes that the spec's nodes run.
pub(super) fn minors_of(spec: &Spec) -> BTreeSet<u64> {
    let versions = spec.nodes.values().map(|node| {
        let own = node.kubernetes.version.as_ref();
        own.unwrap_or(&spec.kubernetes.version)
    });
    versions.map(|version| version.minor).collect()
}
