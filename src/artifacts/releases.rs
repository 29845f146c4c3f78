//! Which release of each program a node gets, and where its makers publish it.

use crate::fetch::Download;
use crate::node::Node;
use crate::platform::{Os, OsFamily};
use crate::release::Version;
use crate::spec::{Checksum, Downloadable, Url};

const CNI: &str = "1.8.0";
/// Earlier minors were published with no checksum files.
const OLDEST_CRICTL: u64 = 21;

/// A project that publishes programs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Maker {
    Kubernetes,
    Containerd,
    Runc,
    Crictl,
    Cni,
}

impl Maker {
    pub fn of(program: &str) -> Option<Self> {
        match program.trim_end_matches(".exe") {
            "kubelet" | "kubeadm" | "kubectl" | "kube-proxy" | "kube-log-runner" => {
                Some(Self::Kubernetes)
            }
            "ctr" => Some(Self::Containerd),
            name if name.starts_with("containerd") => Some(Self::Containerd),
            "runc" => Some(Self::Runc),
            "crictl" => Some(Self::Crictl),
            _ => None,
        }
    }

    /// Its word in `artifacts.download`.
    pub fn key(self) -> Downloadable {
        match self {
            Self::Kubernetes => Downloadable::Kubernetes,
            Self::Containerd => Downloadable::Containerd,
            Self::Runc => Downloadable::Runc,
            Self::Crictl => Downloadable::Crictl,
            Self::Cni => Downloadable::Cni,
        }
    }

    /// Whether the node's programs of this maker are downloaded, rather than taken from `binaries`.
    pub fn is_downloaded(self, node: &Node) -> bool {
        let artifacts = &node.cluster.spec.artifacts;
        let own = artifacts.for_platform(node.spec.os, node.arch);
        let is_local =
            artifacts.binaries.is_some() || own.is_some_and(|own| own.binaries.is_some());
        !is_local || artifacts.download.contains(&self.key())
    }

    /// Without the leading `v`.
    fn version(self, node: &Node) -> String {
        let (stated, minor) = (&node.cluster.spec.artifacts.versions, node.release.minor);
        let or = |stated: &Option<Version>, default: &str| {
            stated.as_ref().map_or(default, Version::bare).to_owned()
        };
        match self {
            Self::Kubernetes => node.version.bare().to_owned(),
            Self::Containerd => or(&node.spec.containerd.version, node.release.containerd),
            Self::Runc => or(&stated.runc, node.release.runc),
            Self::Crictl => or(&stated.crictl, &format!("1.{}.0", minor.max(OLDEST_CRICTL))),
            Self::Cni => or(&stated.cni, CNI),
        }
    }

    fn home<'a>(self, node: &Node<'a>) -> (String, &'a Option<Url>) {
        let mirrors = &node.cluster.spec.artifacts.mirrors;
        let github = |project| format!("https://github.com/{project}/releases/download");
        match self {
            Self::Kubernetes => ("https://dl.k8s.io/release".into(), &mirrors.kubernetes),
            Self::Containerd => (github("containerd/containerd"), &mirrors.containerd),
            Self::Runc => (github("opencontainers/runc"), &mirrors.runc),
            Self::Crictl => (github("kubernetes-sigs/cri-tools"), &mirrors.crictl),
            Self::Cni => (github("containernetworking/plugins"), &mirrors.cni),
        }
    }

    /// The file of this maker's release that is, or holds, `program`.
    pub fn download(self, node: &Node, program: &str) -> Download {
        let (version, os, arch) = (self.version(node), node.spec.os, node.arch);
        let file = match self {
            Self::Kubernetes => format!("bin/{os}/{arch}/{program}"),
            Self::Containerd if needs_static_containerd(node) => {
                format!("containerd-static-{version}-{os}-{arch}.tar.gz")
            }
            Self::Containerd => format!("containerd-{version}-{os}-{arch}.tar.gz"),
            Self::Runc => format!("runc.{arch}"),
            Self::Crictl => format!("crictl-v{version}-{os}-{arch}.tar.gz"),
            Self::Cni => format!("cni-plugins-{os}-{arch}-v{version}.tgz"),
        };
        let checksums = match self {
            Self::Containerd => format!("{file}.sha256sum"),
            Self::Runc => "runc.sha256sum".to_owned(),
            Self::Kubernetes | Self::Crictl | Self::Cni => format!("{file}.sha256"),
        };
        let (home, mirror) = self.home(node);
        let server = mirror
            .as_ref()
            .map_or(&home, |mirror| &mirror.0)
            .trim_end_matches('/');
        Download {
            name: format!("{home}/v{version}/{file}"),
            url: format!("{server}/v{version}/{file}"),
            checksum: Checksum::Listed(format!("{server}/v{version}/{checksums}")),
            is_archive: !matches!(self, Self::Kubernetes | Self::Runc),
        }
    }
}

/// The version of the containerd that nodebake installs. It follows from the spec alone, and is
/// `None` for one in `binaries` whose version the spec does not state.
pub fn containerd_version(node: &Node) -> Option<Version> {
    match Maker::Containerd.is_downloaded(node) {
        true => Maker::Containerd.version(node).parse().ok(),
        false => node.spec.containerd.version.clone(),
    }
}

/// From 1.7, the usual build wants a newer glibc than Enterprise Linux has, and there is a static one.
fn needs_static_containerd(node: &Node) -> bool {
    let is_recent = containerd_version(node).is_some_and(|version| version.triple() >= (1, 7, 0));
    node.is_linux() && node.os_family != OsFamily::Debian && is_recent
}

/// The programs without which containerd runs no pod, or imports no image.
pub fn containerd_essentials(os: Os) -> [&'static str; 3] {
    match os {
        Os::Linux => ["containerd", "containerd-shim-runc-v2", "ctr"],
        Os::Windows => ["containerd.exe", "containerd-shim-runhcs-v1.exe", "ctr.exe"],
    }
}

/// What `plan` shows of a CNI release that has not been downloaded.
pub fn usual_plugins(os: Os) -> &'static [&'static str] {
    match os {
        Os::Linux => &["bridge", "host-local", "loopback", "portmap"],
        Os::Windows => &["host-local.exe", "win-bridge.exe", "win-overlay.exe"],
    }
}
