//! The names of the container images that a node runs. They are the names that kubeadm would use.

use std::collections::BTreeSet;

use nodebake_core::oci::{ImageName, normalize};

use super::Cluster;
use crate::release::{
    Component, Dependency, NGINX_REPOSITORY, Release, Version, etcd, kubeadm_tags, rules,
};
use crate::spec::default_repository;

pub struct Images {
    pub pause: String,
    pub etcd: String,
    pub coredns: String,
    pub nginx: String,
    repository: String,
    tag: String,
}

/// The tags that a node gets where the spec names none.
struct Tags<'a> {
    pause: &'a str,
    etcd: &'a str,
    coredns: &'a str,
}

/// The images of etcd that are available without a new download.
struct EtcdImages<'a> {
    untagged: ImageName,
    pinned: &'a BTreeSet<String>,
    archived: &'a BTreeSet<String>,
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
        let locked =
            |dependency| (cluster.locked.versions).version(dependency, version.minor, release);
        let etcd_images = EtcdImages {
            untagged: ImageName(format!("{repository}/etcd")),
            pinned: &cluster.locked.images,
            archived: local,
        };
        let tags = match kubeadm_tags(version).filter(|_| !cluster.has_static_bootstrap()) {
            Some((etcd, coredns)) => Tags {
                pause: release.pause,
                etcd,
                coredns,
            },
            None => Tags {
                pause: locked(Dependency::Pause),
                etcd: etcd_images.prefer_archived(release, locked(Dependency::Etcd)),
                coredns: locked(Dependency::Coredns),
            },
        };
        let etcd_tag = match &spec.cluster.etcd.version {
            None => tags.etcd.to_owned(),
            Some(stated) => etcd_images.tag_of(stated, repository != &*default_repository()),
        };
        let nginx = match spec.written(&["kubernetes", "images", "nginx"]) {
            Some(_) => chosen.nginx.to_string(),
            None => format!("{NGINX_REPOSITORY}:{}", locked(Dependency::Nginx)),
        };
        let nested = repository == &*default_repository()
            && rules::COREDNS_SUBDIRECTORY.span.contains(version);
        Self {
            // containerd 2.3.0 to 2.3.3 looks for the pause image under exactly the name that it is
            // given.
            pause: normalize(&image(&chosen.pause, "pause", tags.pause)),
            etcd: image(&chosen.etcd, "etcd", &etcd_tag),
            coredns: image(
                &chosen.coredns,
                if nested { "coredns/coredns" } else { "coredns" },
                tags.coredns,
            ),
            nginx,
            repository: repository.to_owned(),
            tag: version.image_tag(),
        }
    }

    pub fn of(&self, component: Component) -> String {
        format!("{}/{component}:{}", self.repository, self.tag)
    }
}

impl<'a> EtcdImages<'a> {
    fn tags_among(&self, names: &'a BTreeSet<String>) -> Vec<&'a str> {
        let prefix = format!(
            "{}/{}:",
            self.untagged.registry(),
            self.untagged.repository()
        );
        names
            .iter()
            .filter_map(|name| name.strip_prefix(&prefix))
            .collect()
    }

    /// Chooses etcd's tag. No lock file pins the spec's own archives, so an etcd in them is used if
    /// it suits the release. If the locked image is available too, only the release's default
    /// replaces it.
    fn prefer_archived(&self, release: &Release, locked: &'a str) -> &'a str {
        match Dependency::Etcd.pick(release, &self.tags_among(self.archived)) {
            Some(archived) if archived == release.etcd || !self.has(locked) => archived,
            _ => locked,
        }
    }

    fn has(&self, tag: &str) -> bool {
        [self.pinned, self.archived]
            .into_iter()
            .any(|names| self.tags_among(names).contains(&tag))
    }

    /// The tag of a version that the spec states.
    fn tag_of(&self, version: &Version, has_own_registry: bool) -> String {
        if version.bare().contains('-') {
            return version.bare().to_owned();
        }
        // The user's own archive or registry may have the image under the usual tag.
        let usual = format!("{}-0", version.bare());
        if has_own_registry || self.has(&usual) {
            usual
        } else {
            etcd::published_tag(version)
        }
    }
}
