//! Where binaries and container images come from.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::str::FromStr;

use derive_more::Display;
use nodebake_core::digest::Digest;
use nodebake_core::document::OneOrMore;
use nodebake_core::oci::ImageName;
use nodebake_core::platform::{Arch, Os, keywords};
use nodebake_core::values::{Line, checked_text, only, parsed, web_url, written_as_text};

use super::section::section;
use crate::release::Version;

section! {
    ArtifactsSpec {
        /// A folder with `kubelet`, `kubectl` and other programs, and the CNI plugins in its subfolder `cni`. `{version}` in the path stands for the node's Kubernetes version. When this is set, nothing is downloaded except what `download` and `pull` list.
        binaries: Option<PathBuf>,
        /// docker-archive or OCI archives, or folders of them. `{version}` works here too. When this is set, even to `[]`, no image is downloaded except what `download` and `pull` list.
        images: Option<OneOrMore<PathBuf>>,
        /// What to download although `binaries` or `images` is set. `addons` preloads the images of `cluster.addons` on every Linux node.
        download: Vec<Downloadable>,
        /// More container images to download and preload on Linux nodes, by tag or by digest.
        pull: Vec<ImageName>,
        /// The releases to download. Each default suits the node's Kubernetes version. For containerd, use the node setting `containerd.version`.
        versions: Versions,
        /// Servers to download from instead of the upstream ones.
        mirrors: Mirrors,
        /// A PEM file of CA certificates that downloads trust in addition to this machine's CAs.
        ca: Option<PathBuf>,
        /// Gives imported images a second name: each key is a registry or repository, and its value replaces that part of the name.
        retag: BTreeMap<ImageName, ImageName>,
        /// Overrides `binaries`, `images` and `pull` for this platform.
        #[serde(rename = "linux/amd64")]
        linux_amd64: PlatformArtifacts,
        /// Overrides `binaries`, `images` and `pull` for this platform.
        #[serde(rename = "linux/arm64")]
        linux_arm64: PlatformArtifacts,
        /// Overrides `binaries`, `images` and `pull` for this platform.
        #[serde(rename = "windows/amd64")]
        windows_amd64: PlatformArtifacts,
    }
}

section! {
    PlatformArtifacts {
        /// A folder of programs.
        binaries: Option<PathBuf>,
        /// Image archives, or folders of them.
        images: Option<OneOrMore<PathBuf>>,
        /// More container images to download and preload.
        pull: Option<Vec<ImageName>>,
    }
}

impl ArtifactsSpec {
    pub fn for_platform(&self, os: Os, arch: Arch) -> Option<&PlatformArtifacts> {
        match (os, arch) {
            (Os::Linux, Arch::Amd64) => Some(&self.linux_amd64),
            (Os::Linux, Arch::Arm64) => Some(&self.linux_arm64),
            (Os::Windows, Arch::Amd64) => Some(&self.windows_amd64),
            (Os::Windows, Arch::Arm64) => None,
        }
    }
}

keywords! {
    Downloadable {
        Kubernetes = "kubernetes",
        Containerd = "containerd",
        Runc = "runc",
        Crictl = "crictl",
        Cni = "cni",
        Images = "images",
        Addons = "addons",
    }
}

section! {
    Versions {
        /// runc's version.
        runc: Option<Version>,
        /// crictl's version.
        crictl: Option<Version>,
        /// The version of the CNI plugins.
        cni: Option<Version>,
    }
}

section! {
    Mirrors {
        /// A mirror of `https://dl.k8s.io/release`.
        kubernetes: Option<Url>,
        /// A mirror of `https://github.com/containerd/containerd/releases/download`.
        containerd: Option<Url>,
        /// A mirror of `https://github.com/opencontainers/runc/releases/download`.
        runc: Option<Url>,
        /// A mirror of `https://github.com/kubernetes-sigs/cri-tools/releases/download`.
        crictl: Option<Url>,
        /// A mirror of `https://github.com/containernetworking/plugins/releases/download`.
        cni: Option<Url>,
        /// For a registry such as `docker.io`, the URL to download its images from. A path in the URL goes before each repository's name. Images keep their own names on the node.
        registries: BTreeMap<Registry, Url>,
        /// For the start of a package repository's address, such as `deb.debian.org/debian`, the URL that replaces it.
        packages: BTreeMap<Line, Url>,
    }
}

impl Mirrors {
    /// Where to download from in place of a package repository's `url`. The longest match wins.
    pub fn for_packages(&self, url: &str) -> String {
        let bare = |url: &'_ str| {
            url.split_once("://")
                .map_or(url, |(_, rest)| rest)
                .to_owned()
        };
        let path = bare(url);
        let found = self.packages.iter().filter_map(|(start, mirror)| {
            let rest = path.strip_prefix(bare(start).trim_end_matches('/'))?;
            (rest.is_empty() || rest.starts_with('/')).then_some((mirror, rest))
        });
        match found.min_by_key(|(_, rest)| rest.len()) {
            Some((mirror, rest)) => format!("{}{rest}", mirror.0.trim_end_matches('/')),
            None => url.to_owned(),
        }
    }
}

section! {
    BaseSpec {
        /// Where to download the disk image from. Give one of `url` and `path`.
        url: Option<Url>,
        /// A disk image on this machine.
        path: Option<PathBuf>,
        /// `sha256:HEX` or `sha512:HEX`, or the URL of a list of checksums such as `SHA256SUMS`. The default is the list beside the image.
        checksum: Option<Checksum>,
    }
}

checked_text!(
    Registry,
    "a registry's host, such as docker.io or registry.example.org:5000",
    |text| only(text, "-.:")
);

parsed!(Url(String), |text| checked_url(text).map_err(Into::into));

/// Checks a URL. The error does not quote the URL, which may hold a password.
fn checked_url(text: &str) -> Result<String, &'static str> {
    let url = web_url(text)
        .ok_or("this is not a URL; start with http:// or https://, and write a space as %20")?;
    if url.authority().contains('@') {
        Err("a URL here cannot hold a user name or password; for a registry, use `docker login`")
    } else {
        Ok(text.to_owned())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Display)]
pub enum Checksum {
    Stated(Digest),
    /// The checksum is listed in the file at this URL.
    Listed(String),
}

impl FromStr for Checksum {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.contains("://") {
            return Ok(Self::Listed(checked_url(text)?));
        }
        text.parse().map(Self::Stated).map_err(|cause| {
            format!("{cause}; write sha256:HEX, sha512:HEX or the URL of a list of checksums")
        })
    }
}

written_as_text!(Checksum);
