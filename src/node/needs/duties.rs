//! The facts about a node that decide which needs it has.

use nodebake_core::platform::{Arch, Provider};

use crate::release::Version;
use crate::spec::{ProxyMode, Runtime};

/// What a node does, as far as that decides what it needs.
#[derive(Clone, Copy)]
pub struct Duties<'a> {
    pub version: &'a Version,
    /// This is `None` for an image whose architecture is not known.
    pub arch: Option<Arch>,
    pub is_kubeadm: bool,
    pub is_generic: bool,
    pub runtime: Runtime,
    /// kube-proxy's mode, or `None` without kube-proxy.
    pub proxy: Option<ProxyMode>,
    pub has_bridge: bool,
    pub is_control_plane: bool,
    pub has_data_disk: bool,
    pub allows_cgroup_v1: bool,
    pub provider: Option<Provider>,
    pub site: SiteSettings,
}

/// Which optional settings, such as `users` and `ntp`, the node uses. An image does not reveal
/// these without its spec.
#[derive(Clone, Copy, Default)]
pub struct SiteSettings {
    pub(super) users: bool,
    pub(super) ssh: bool,
    pub(super) sudo: bool,
    pub(super) cas: bool,
    pub(super) chrony: bool,
    pub(super) timesyncd: bool,
    pub(super) vip: bool,
    pub(super) disks: bool,
    pub(super) bond: bool,
    pub(super) vlan: bool,
}
