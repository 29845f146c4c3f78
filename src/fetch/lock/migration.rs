//! Formats 1 and 2 record no versions, so this reads them out of the pinned URLs and image names.

use std::collections::BTreeSet;

use nodebake_core::oci::ImageName;

use super::versions::minors_of;
use crate::node::Upstream;
use crate::node::locked::{LockedVersions, is_version};
use crate::release::{Dependency, NGINX_REPOSITORY, RELEASES, Release, Version};
use crate::spec::{Spec, default_repository};

/// The names of what an old file pins.
pub struct PinnedNames<'a> {
    pub urls: Vec<&'a str>,
    pub images: Vec<&'a str>,
}

/// An image's full name, split at its last slash and at its tag.
struct TaggedImage<'a> {
    folder: &'a str,
    name: &'a str,
    tag: &'a str,
}

/// Returns the versions that the file held for each minor. `spec` is that of the cluster which
/// reads the file, but other clusters may share it, so their versions are kept too.
pub fn versions(pinned: &PinnedNames, spec: &Spec) -> LockedVersions {
    let mut minors = pinned.minors();
    minors.extend(minors_of(spec));
    let mut versions = LockedVersions::default();
    for dependency in Dependency::PROGRAMS.into_iter().chain(Dependency::IMAGES) {
        let all = pinned.versions_of(dependency, spec);
        let stated = stated_versions(dependency, spec);
        let mut unstated = all.clone();
        unstated.retain(|version| !stated.iter().any(|stated| stated == version));
        // A version that the spec states is picked last. It is still a candidate, as other nodes
        // may have got the same version by default.
        let pick = |release: &Release| match dependency.pick(release, &all) {
            Some(default) if default == dependency.default_in(release) => Some(default),
            any => dependency.pick(release, &unstated).or(any),
        };
        let mut unclaimed = unstated.clone();
        for &minor in &minors {
            if let Some(version) = Release::for_minor(minor).and_then(pick) {
                versions.record(dependency, minor, version);
                unclaimed.retain(|other| *other != version);
            }
        }
        // A cluster that brings its own Kubernetes leaves no sign of its minor in the file.
        for release in RELEASES
            .iter()
            .filter(|release| !minors.contains(&release.minor))
        {
            if let Some(version) = pick(release).filter(|version| unclaimed.contains(version)) {
                versions.record(dependency, release.minor, version);
            }
        }
    }
    versions
}

impl<'a> PinnedNames<'a> {
    /// The minors whose own programs or images are pinned.
    fn minors(&self) -> BTreeSet<u64> {
        let tags = self.kubernetes_images().map(|image| image.tag);
        let versions = self.releases_of(Upstream::Kubernetes).chain(tags);
        let versions =
            versions.filter_map(|text| Version::in_package(text.trim_start_matches('v')));
        versions.map(|version| version.minor).collect()
    }

    fn versions_of(&self, dependency: Dependency, spec: &Spec) -> Vec<&'a str> {
        let upstream =
            (Upstream::ALL.into_iter()).find(|upstream| upstream.dependency() == Some(dependency));
        let mut versions: Vec<_> = match upstream {
            Some(upstream) => self.releases_of(upstream).collect(),
            None => self.tags_of(dependency, spec),
        };
        versions.retain(|version| is_version(version));
        versions
    }

    /// A file is pinned under its upstream URL, whichever mirror served it.
    fn releases_of(&self, upstream: Upstream) -> impl Iterator<Item = &'a str> {
        self.urls.iter().filter_map(move |&url| {
            let path = url.strip_prefix(upstream.home())?.strip_prefix("/v")?;
            path.split_once('/').map(|(version, _)| version)
        })
    }

    /// An add-on may have an etcd or an nginx of its own, so an image's folder must match too.
    fn tags_of(&self, dependency: Dependency, spec: &Spec) -> Vec<&'a str> {
        let own = [&spec.kubernetes.image_repository, &default_repository()]
            .map(|folder| ImageName(format!("{}/pause", folder.trim_end_matches('/'))).full());
        let own = own.iter().filter_map(|name| TaggedImage::parse(name));
        let mut folders: Vec<_> = own.map(|image| image.folder).collect();
        for image in self.kubernetes_images() {
            folders.push(image.folder);
        }
        let is_match = |image: &TaggedImage| match (dependency, image.name) {
            (Dependency::Nginx, name) => {
                NGINX_REPOSITORY.rsplit_once('/') == Some((image.folder, name))
            }
            (Dependency::Pause, "pause") | (Dependency::Etcd, "etcd") => {
                folders.contains(&image.folder)
            }
            (Dependency::Coredns, "coredns") => {
                let parent = image.folder.strip_suffix("/coredns");
                folders.contains(&parent.unwrap_or(image.folder))
            }
            _ => false,
        };
        self.tagged_images()
            .filter(is_match)
            .map(|image| image.tag)
            .collect()
    }

    fn kubernetes_images(&self) -> impl Iterator<Item = TaggedImage<'a>> {
        self.tagged_images()
            .filter(|image| ["kube-apiserver", "kube-proxy"].contains(&image.name))
    }

    fn tagged_images(&self) -> impl Iterator<Item = TaggedImage<'a>> {
        self.images
            .iter()
            .filter_map(|&name| TaggedImage::parse(name))
    }
}

impl<'a> TaggedImage<'a> {
    /// An image that is named by its digest has no version to read.
    fn parse(full_name: &'a str) -> Option<Self> {
        let (folder, last) = full_name.rsplit_once('/')?;
        let (name, tag) = last.split_once(':')?;
        (!name.contains('@')).then_some(Self { folder, name, tag })
    }
}

/// The versions that are pinned because the spec asks for them, and not because they were defaults.
fn stated_versions(dependency: Dependency, spec: &Spec) -> Vec<String> {
    let programs = &spec.artifacts.versions;
    let images = &spec.kubernetes.images;
    let bare =
        |version: &Option<Version>| version.as_ref().map(|version| version.bare().to_owned());
    let tag = |image: &Option<ImageName>| image.as_ref()?.tag().map(String::from);
    let stated = match dependency {
        Dependency::Containerd => (spec.nodes.values())
            .map(|node| bare(&node.containerd.version))
            .collect(),
        Dependency::Runc => vec![bare(&programs.runc)],
        Dependency::Crictl => vec![bare(&programs.crictl)],
        Dependency::Cni => vec![bare(&programs.cni)],
        Dependency::Pause => vec![tag(&images.pause)],
        Dependency::Etcd => {
            let version = bare(&spec.cluster.etcd.version);
            let usual_tag = version.as_ref().map(|version| format!("{version}-0"));
            vec![tag(&images.etcd), version, usual_tag]
        }
        Dependency::Coredns => vec![tag(&images.coredns)],
        Dependency::Nginx => vec![images.nginx.tag().map(String::from)],
    };
    let pulled: Vec<_> = spec.artifacts.pull.iter().map(ImageName::full).collect();
    let pulled = PinnedNames {
        urls: Vec::new(),
        images: pulled.iter().map(String::as_str).collect(),
    };
    let pulled = pulled
        .versions_of(dependency, spec)
        .into_iter()
        .map(String::from);
    stated.into_iter().flatten().chain(pulled).collect()
}
