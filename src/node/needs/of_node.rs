//! Reads a node's duties from its settings.

use nodebake_core::facts::distributions::CNI_PLUGINS;

use super::{Duties, PLUGINS_PACKAGE, SiteSettings, Thing};
use crate::node::{Node, Upstream};

impl Node<'_> {
    /// Whether the node needs the CNI plugins, and neither its base nor its distribution has them.
    pub fn needs_upstream_plugins(&self) -> bool {
        let Some(facts) = self.base.known() else {
            return false;
        };
        let is_unpackaged = (facts.installed.row)
            .is_some_and(|row| row.package(CNI_PLUGINS, Some(PLUGINS_PACKAGE)).is_none());
        let spec = self.spec;
        let has_own_files =
            (spec.files.iter()).any(|file| file.path.0.as_path().starts_with(&self.layout.cni_bin));
        let may_come_otherwise = has_own_files
            || spec.paths.cni_bin.is_some()
            || !spec.packages.is_empty()
            || self.wants_package(PLUGINS_PACKAGE);
        is_unpackaged
            && facts.equipment.cni_bin_dir.is_none()
            && spec.os_packages.required
            && !may_come_otherwise
            && Upstream::Cni.is_downloaded(self)
            && Duties::of(self)
                .needs()
                .any(|need| need.thing == Thing::CniPlugins)
    }
}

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
            arch: Some(node.arch),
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
