//! Who publishes each program, and which of their releases a node gets.

use super::Node;
use crate::release::{Dependency, Version};
use crate::spec::Downloadable;

/// A project that publishes programs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Upstream {
    Kubernetes,
    Containerd,
    Runc,
    Crictl,
    Cni,
}

impl Upstream {
    pub const ALL: [Self; 5] = [
        Self::Kubernetes,
        Self::Containerd,
        Self::Runc,
        Self::Crictl,
        Self::Cni,
    ];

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

    /// The URL of the upstream releases, each of which is in a folder named like `v1.2.3`.
    pub fn home(self) -> &'static str {
        match self {
            Self::Kubernetes => "https://dl.k8s.io/release",
            Self::Containerd => "https://github.com/containerd/containerd/releases/download",
            Self::Runc => "https://github.com/opencontainers/runc/releases/download",
            Self::Crictl => "https://github.com/kubernetes-sigs/cri-tools/releases/download",
            Self::Cni => "https://github.com/containernetworking/plugins/releases/download",
        }
    }

    /// The Go module that the project's programs are built from.
    pub fn module(self, version: Option<&Version>) -> &'static str {
        match self {
            Self::Kubernetes => "k8s.io/kubernetes",
            Self::Containerd if version.is_some_and(|version| version.major >= 2) => {
                "github.com/containerd/containerd/v2"
            }
            Self::Containerd => "github.com/containerd/containerd",
            Self::Runc => "github.com/opencontainers/runc",
            Self::Crictl => "sigs.k8s.io/cri-tools",
            Self::Cni => "github.com/containernetworking/plugins",
        }
    }

    /// The project's name in `artifacts.download`.
    pub fn key(self) -> Downloadable {
        match self {
            Self::Kubernetes => Downloadable::Kubernetes,
            Self::Containerd => Downloadable::Containerd,
            Self::Runc => Downloadable::Runc,
            Self::Crictl => Downloadable::Crictl,
            Self::Cni => Downloadable::Cni,
        }
    }

    /// Whether the node's programs from this project are downloaded, rather than taken from `binaries`.
    pub fn is_downloaded(self, node: &Node) -> bool {
        let artifacts = &node.cluster.spec.artifacts;
        let own = node.own_artifacts();
        let is_local =
            artifacts.binaries.is_some() || own.is_some_and(|own| own.binaries.is_some());
        !is_local || artifacts.download.contains(&self.key())
    }

    pub fn stated_version<'a>(self, node: &Node<'a>) -> Option<&'a Version> {
        let stated = &node.cluster.spec.artifacts.versions;
        match self {
            Self::Kubernetes => Some(node.version),
            Self::Containerd => node.spec.containerd.version.as_ref(),
            Self::Runc => stated.runc.as_ref(),
            Self::Crictl => stated.crictl.as_ref(),
            Self::Cni => stated.cni.as_ref(),
        }
    }

    /// The project's key in the lock file, or `None` for Kubernetes, whose version the spec always
    /// states.
    pub fn dependency(self) -> Option<Dependency> {
        match self {
            Self::Kubernetes => None,
            Self::Containerd => Some(Dependency::Containerd),
            Self::Runc => Some(Dependency::Runc),
            Self::Crictl => Some(Dependency::Crictl),
            Self::Cni => Some(Dependency::Cni),
        }
    }

    /// The version that the node gets, without the leading `v`.
    pub fn version(self, node: &Node) -> String {
        let locked = &node.cluster.locked.versions;
        let version = match (self.stated_version(node), self.dependency()) {
            (Some(stated), _) => stated.bare(),
            (None, Some(dependency)) => {
                locked.version(dependency, node.version.minor, node.release)
            }
            (None, None) => node.version.bare(),
        };
        version.to_owned()
    }
}

impl Node<'_> {
    /// The version of the containerd that nodebake installs. It does not depend on the base, and is
    /// `None` for one in `binaries` whose version the spec does not state.
    pub fn containerd_version(&self) -> Option<Version> {
        if Upstream::Containerd.is_downloaded(self) {
            Upstream::Containerd.version(self).parse().ok()
        } else {
            self.spec.containerd.version.clone()
        }
    }
}
