//! Reads a node's duties from its settings.

use super::{Duties, SiteSettings};
use crate::node::Node;

impl SiteSettings {
    fn of(node: &Node) -> Self {
        let spec = node.spec;
        let mut users = node.spec.users.values();
        let links: Vec<_> = spec
            .network
            .iter()
            .flat_map(|network| network.links())
            .collect();
        Self {
            users: !spec.users.is_empty(),
            ssh: users
                .clone()
                .any(|user| !user.ssh_keys.is_empty() || user.ssh_password),
            sudo: users.any(|user| user.sudo),
            cas: !spec.trusted_cas.is_empty(),
            chrony: node.sets_time() && node.uses_chrony(),
            timesyncd: node.sets_time() && !node.uses_chrony(),
            vip: node.serves_vip(),
            disks: !spec.disks.is_empty(),
            bond: links.iter().any(|link| link.bond.is_some()),
            vlan: links.iter().any(|link| link.vlan.is_some()),
        }
    }
}

impl<'a> Duties<'a> {
    pub fn of(node: &Node<'a>) -> Self {
        let spec = node.spec;
        let has_static_bootstrap = node.cluster.has_static_bootstrap();
        Self {
            version: node.version,
            is_kubeadm: !has_static_bootstrap,
            is_generic: spec.is_generic(),
            runtime: spec.runtime,
            proxy: spec.kube_proxy.enabled.then_some(spec.kube_proxy.mode),
            has_bridge: node.cluster.has_bridge(),
            is_control_plane: spec.is_control_plane(),
            has_data_disk: node.runs_etcd() && spec.data_disk.is_some(),
            // A static node's own configuration follows its base.
            allows_cgroup_v1: has_static_bootstrap
                || node.kubelet_has_off("fail-cgroupv1", "failCgroupV1"),
            provider: spec.provider,
            site: SiteSettings::of(node),
        }
    }
}
