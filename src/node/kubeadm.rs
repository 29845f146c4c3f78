//! The images that kubeadm asks for. Under static bootstrap there are none.

use super::Node;
use crate::release::{Component, rules};

const OFFICIAL_REGISTRIES: [&str; 2] = ["registry.k8s.io", "k8s.gcr.io"];

impl Node<'_> {
    /// The list of `kubeadm config images list`, in `kubernetes.imageRepository`.
    pub fn kubeadm_images(&self) -> Vec<String> {
        if self.cluster.has_static_bootstrap() || !self.is_linux() {
            return Vec::new();
        }
        let components = [
            Component::ApiServer,
            Component::ControllerManager,
            Component::Scheduler,
            Component::KubeProxy,
        ];
        let images = &self.images;
        let mut names = components.map(|component| images.of(component)).to_vec();
        names.extend([
            self.kubeadm_pause(),
            images.etcd.clone(),
            images.coredns.clone(),
        ]);
        names
    }

    /// The pause image that kubeadm's preflight pulls, whichever one the runtime uses.
    pub fn kubeadm_pause(&self) -> String {
        let repository = &self.cluster.spec.kubernetes.image_repository;
        let repository = repository.trim_end_matches('/');
        nodebake_core::oci::normalize(&format!("{repository}/pause:{}", self.release.pause))
    }

    /// Every name under which an older kubeadm may look for one of its images. It depends on the
    /// patch release, and on whether Cluster API names a registry.
    pub fn kubeadm_aliases(&self, image: &str) -> Vec<String> {
        let Some((registry, path)) = image.split_once('/') else {
            return Vec::new();
        };
        let has_aliases = OFFICIAL_REGISTRIES.contains(&registry)
            && rules::KUBEADM_OLD_REGISTRY.span.contains(self.version)
            && self.kubeadm_images().iter().any(|own| own == image);
        if !has_aliases {
            return Vec::new();
        }
        let mut paths = vec![path.trim_start_matches("coredns/").to_owned()];
        // The tags gained their `v` when the image moved to its subdirectory.
        let nested = paths.iter().filter(|path| path.starts_with("coredns:v"));
        let nested: Vec<_> = nested.map(|path| format!("coredns/{path}")).collect();
        paths.extend(nested);
        OFFICIAL_REGISTRIES
            .iter()
            .flat_map(|registry| paths.iter().map(move |path| format!("{registry}/{path}")))
            .collect()
    }
}
