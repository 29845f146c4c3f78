//! The values of a cluster and of a node that no update can change.

use nodebake_core::plan::Invariants;

use super::{Cluster, Node};
use crate::spec::Runtime;

fn joined(items: &[impl ToString]) -> String {
    let texts: Vec<String> = items.iter().map(ToString::to_string).collect();
    texts.join(",")
}

impl Cluster {
    /// The values of [`Invariants::OF_CLUSTER`], with those keys.
    pub fn fixed_values(&self) -> impl Iterator<Item = (&'static str, String)> + use<> {
        let shared = &self.spec.cluster;
        let values = [
            shared.name.to_string(),
            joined(&shared.service_subnet),
            joined(&shared.pod_subnet),
            shared.dns_domain.to_string(),
        ];
        Invariants::OF_CLUSTER.into_iter().zip(values)
    }
}

impl Node<'_> {
    /// Whether update bundles work for this node. A Windows or kubeadm node changes only by a new
    /// image.
    pub fn takes_updates(&self) -> bool {
        self.is_linux() && self.cluster.has_static_bootstrap()
    }

    /// The node's runtime. `docker-ee` is only another name for Docker.
    pub fn runtime(&self) -> Runtime {
        match self.spec.runtime {
            Runtime::DockerEe => Runtime::Docker,
            other => other,
        }
    }

    pub fn invariants(&self) -> Invariants {
        let spec = self.spec;
        let role = if spec.is_control_plane() {
            Invariants::CONTROL_PLANE
        } else {
            "worker"
        };
        let address = if spec.is_generic() {
            "none".to_owned()
        } else {
            joined(&self.addresses)
        };
        let bootstrap = self.cluster.spec.kubernetes.bootstrap;
        let mut known = vec![
            (Invariants::NODE_NAME, self.name.to_owned()),
            (Invariants::ROLES, role.to_owned()),
            ("address", address),
            ("os", spec.os.to_string()),
            ("kubernetes.bootstrap", bootstrap.to_string()),
            ("runtime", self.runtime().to_string()),
            ("paths.config", self.layout.config.clone()),
        ];
        known.extend(self.cluster.fixed_values());
        // The bridge's configuration would stay on the node, ahead of another plugin's.
        if self.cluster.has_bridge() {
            known.push((
                "cluster.networkPlugin",
                self.cluster.network.plugin.to_string(),
            ));
        }
        if spec.is_control_plane() {
            let is_external = !self.runs_etcd();
            known.push(("cluster.etcd.external", is_external.to_string()));
        }
        if self.runs_etcd() {
            let data_dir = self.cluster_settings().etcd.data_dir.to_string();
            known.push(("cluster.etcd.dataDir", data_dir));
            if spec.data_disk.is_some() {
                known.push(("dataDisk", "set".to_owned()));
            }
        }
        let known = known.into_iter().map(|(key, value)| (key, Some(value)));
        let fixed = known.chain(self.values_of_base());
        Invariants {
            kubernetes: self.version.clone(),
            etcd: self.etcd_version().filter(|_| self.runs_etcd()),
            fixed: fixed.map(|(key, value)| (key.to_owned(), value)).collect(),
        }
    }

    /// The invariants that come from the base. Without a base, each is `None` unless the spec
    /// states it.
    fn values_of_base(&self) -> [(&'static str, Option<String>); 4] {
        let facts = self.base.known();
        let settled =
            |is_stated: bool, value: String| (is_stated || facts.is_some()).then_some(value);
        let system = facts.map(|facts| {
            let installed = &facts.installed;
            // A point release, such as 9.6 after 9.5, comes with the system's own updates.
            let release = installed.release.split('.').next().unwrap_or_default();
            format!("{} {release}", installed.distribution)
        });
        let spec = self.spec;
        [
            ("base", system),
            ("arch", settled(spec.arch.is_some(), self.arch.to_string())),
            (
                "osFamily",
                settled(spec.os_family.is_some(), self.os_family.to_string()),
            ),
            (
                "initSystem",
                settled(spec.init_system.is_some(), self.init_system.to_string()),
            ),
        ]
    }
}
