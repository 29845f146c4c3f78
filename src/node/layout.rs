//! Where things are in a Linux image.

use super::Cluster;
use crate::facts::Facts;
use crate::spec::{NetworkPlugin, NodeSpec};
use crate::values::PlainPath;

#[derive(serde::Serialize)]
pub struct Layout {
    pub config: String,
    pub manifests: String,
    pub certs: String,
    pub bin: String,
    pub cni_bin: String,
    pub cni_config: String,
    pub nginx: String,
    pub data: String,
}

impl Layout {
    pub(super) fn new(node: &NodeSpec, cluster: &Cluster, facts: Option<&Facts>) -> Self {
        let paths = &node.paths;
        let dir = |path: &PlainPath| path.trim_end_matches('/').to_owned();
        let config = dir(&paths.config);
        // Calico's own pod installs into /opt/cni/bin, wherever the base has its plugins. So do the
        // add-ons of a kubeadm cluster, and plugins from the artifacts must not replace a package's.
        let follows_base = cluster.spec.cluster.network_plugin != NetworkPlugin::Calico
            && cluster.is_static()
            && node.containerd.install != Some(true);
        let found_cni_bin = facts
            .filter(|_| follows_base)
            .and_then(|it| it.cni_bin_dir.clone());
        Self {
            manifests: paths
                .manifests
                .as_ref()
                .map_or_else(|| format!("{config}/manifests"), dir),
            certs: paths
                .certs
                .as_ref()
                .map_or_else(|| format!("{config}/ssl"), dir),
            config,
            bin: dir(&paths.bin),
            cni_bin: paths
                .cni_bin
                .as_ref()
                .map(dir)
                .or(found_cni_bin)
                .unwrap_or_else(|| "/opt/cni/bin".into()),
            cni_config: dir(&paths.cni_config),
            nginx: dir(&paths.nginx),
            data: dir(&paths.data),
        }
    }

    pub fn config_file(&self, name: &str) -> String {
        format!("{}/{name}", self.config)
    }

    pub fn program(&self, name: &str) -> String {
        format!("{}/{name}", self.bin)
    }

    pub fn cert(&self, name: &str) -> String {
        format!("{}/{name}.pem", self.certs)
    }

    /// The cluster CA's certificate.
    pub fn ca(&self) -> String {
        self.cert("ca")
    }

    pub fn key(&self, name: &str) -> String {
        format!("{}/{name}-key.pem", self.certs)
    }
}
