//! The names of the container images that a node runs. They are the names that kubeadm would use.

use std::collections::BTreeSet;

use nodebake_core::oci::{ImageName, normalize};

use super::Cluster;
use crate::release::{Component, Release, Version, choose, etcd, kubeadm_tags, rules};
use crate::spec::default_repository;

pub struct Images {
    pub pause: String,
    pub etcd: String,
    pub coredns: String,
    pub nginx: String,
    repository: String,
    tag: String,
}

impl Images {
    /// `local` has the names of the images in the spec's archives.
    pub(super) fn new(
        cluster: &Cluster,
        version: &Version,
        release: &Release,
        local: &BTreeSet<String>,
    ) -> Self {
        let spec = &cluster.spec;
        let chosen = &spec.kubernetes.images;
        let repository = spec.kubernetes.image_repository.trim_end_matches('/');
        let image = |chosen: &Option<ImageName>, name: &str, tag: &str| {
            chosen.as_ref().map_or_else(
                || format!("{repository}/{name}:{tag}"),
                ImageName::to_string,
            )
        };
        let is_held = |tag: &str| {
            let name = normalize(&image(&None, "etcd", tag));
            cluster.held.contains(&name) || local.contains(&name)
        };
        let of_kubeadm = kubeadm_tags(version).filter(|_| !cluster.is_static());
        let (etcd, coredns) =
            of_kubeadm.unwrap_or_else(|| (choose(release.etcd, is_held), release.coredns));
        let etcd_tag = match &spec.cluster.etcd.version {
            None => etcd.to_owned(),
            Some(version) if version.bare().contains('-') => version.bare().to_owned(),
            Some(version) => {
                // A site's own archive or registry may have the image under the usual tag.
                let usual = format!("{}-0", version.bare());
                let is_of_site = is_held(&usual) || repository != &*default_repository();
                if is_of_site {
                    usual
                } else {
                    etcd::published_tag(version)
                }
            }
        };
        let nested = repository == &*default_repository()
            && rules::COREDNS_SUBDIRECTORY.span.contains(version);
        Self {
            // containerd 2.3.0 to 2.3.3 looks for it under the very name that it is given.
            pause: normalize(&image(&chosen.pause, "pause", release.pause)),
            etcd: image(&chosen.etcd, "etcd", &etcd_tag),
            coredns: image(
                &chosen.coredns,
                if nested { "coredns/coredns" } else { "coredns" },
                coredns,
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
