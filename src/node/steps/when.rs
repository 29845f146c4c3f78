//! The conditions that several steps share.

use nodebake_core::platform::InitSystem;

use super::gate::conditions;
use crate::spec::Runtime;

conditions! {
    pub LINUX: "Linux", |node| node.is_linux();
    pub STATIC: "static bootstrap", |node| node.cluster.has_static_bootstrap();
    pub KUBEADM: "kubeadm bootstrap", |node| !node.cluster.has_static_bootstrap();
    pub CONTROL_PLANE: "control plane", |node| node.spec.is_control_plane();
    pub ADDRESSED: "an address", |node| !node.spec.is_generic();
    pub GENERIC: "a generic node", |node| node.spec.is_generic();
    pub SYSTEMD: "systemd", |node| node.init_system == InitSystem::Systemd;
    pub SYSVINIT: "sysvinit", |node| node.init_system == InitSystem::Sysvinit;
    pub CONTAINERD: "containerd", |node| node.spec.runtime == Runtime::Containerd;
    pub BRIDGE: "the bridge plugin", |node| node.cluster.has_bridge();
    pub KUBE_PROXY: "kube-proxy enabled", |node| node.spec.kube_proxy.enabled;
}
