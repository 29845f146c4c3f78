//! The names of the container images that a node runs. They are the names that kubeadm would use.

use crate::release::{Component, Release, Version, rules};
use crate::spec::{Spec, default_repository};
use crate::values::Reference;

pub struct Images {
    pub pause: String,
    pub etcd: String,
    pub coredns: String,
    pub nginx: String,
    repository: String,
    tag: String,
}

impl Images {
    pub(super) fn new(spec: &Spec, version: &Version, release: &Release) -> Self {
        let chosen = &spec.kubernetes.images;
        let repository = spec.kubernetes.image_repository.trim_end_matches('/');
        let image = |chosen: &Option<Reference>, name: &str, tag: &str| {
            chosen.as_ref().map_or_else(
                || format!("{repository}/{name}:{tag}"),
                Reference::to_string,
            )
        };
        let etcd_tag = match spec.cluster.etcd.version.as_ref().map(Version::bare) {
            Some(version) if version.contains('-') => version.to_owned(),
            Some(version) => format!("{version}-0"),
            None => release.etcd.to_owned(),
        };
        let nested = repository == &*default_repository()
            && rules::COREDNS_SUBDIRECTORY.span.contains(version);
        Self {
            pause: image(&chosen.pause, "pause", release.pause),
            etcd: image(&chosen.etcd, "etcd", &etcd_tag),
            coredns: image(
                &chosen.coredns,
                if nested { "coredns/coredns" } else { "coredns" },
                release.coredns,
            ),
            nginx: chosen.nginx.to_string(),
            repository: repository.to_owned(),
            tag: version.image_tag(),
        }
    }

    pub fn of(&self, component: Component) -> String {
        format!("{}/{component}:{}", self.repository, self.tag)
    }
}
