//! Which container images a node needs, and the names under which it imports them.

use std::collections::BTreeSet;

use nodebake_core::oci::normalize;

use super::{Images, Node};
use crate::spec::Downloadable;

impl Node<'_> {
    /// The images that the node needs besides its static pods': the sandbox's, kubeadm's, and
    /// CoreDNS's, which may run on any node.
    pub fn basic_images(&self) -> impl Iterator<Item = String> {
        let runs_dns = self.is_linux()
            && self.cluster.has_static_bootstrap()
            && self.cluster_settings().dns.coredns;
        let mut names = self.kubeadm_images();
        names.push(self.images.pause.clone());
        names.extend(runs_dns.then(|| self.images.coredns.clone()));
        names.into_iter().map(|name| normalize(&name))
    }

    /// Uses the etcd in the spec's archives, if it suits the node's release.
    pub fn prefer_archived_images<'n>(&mut self, archived: impl IntoIterator<Item = &'n str>) {
        self.images = Images::new(
            self.cluster,
            self.version,
            self.release,
            &self.imported_names(archived),
        );
    }

    pub fn applies_addons(&self) -> bool {
        self.spec.is_control_plane() && self.cluster.has_static_bootstrap()
    }

    /// Whether the node's Plan depends on what the add-ons hold.
    pub fn reads_addons(&self) -> bool {
        let runs_plugin_chart = self.is_linux() && self.cluster.plugin_chart().is_some();
        self.applies_addons() || self.preloads_addons() || runs_plugin_chart
    }

    pub fn preloads_addons(&self) -> bool {
        self.is_linux() && (self.cluster.spec.artifacts.download).contains(&Downloadable::Addons)
    }

    /// Every name that these images have once they are imported.
    pub fn imported_names<'n>(&self, names: impl IntoIterator<Item = &'n str>) -> BTreeSet<String> {
        let all = |name: &str| self.aliases(name).into_iter().chain([name.to_owned()]);
        names.into_iter().flat_map(all).collect()
    }

    /// The other names that an image gets when the node imports it.
    pub fn aliases(&self, name: &str) -> BTreeSet<String> {
        let mut full = normalize(name);
        // Kubernetes' release archives carry the architecture in the name, which no manifest does.
        if full.contains("/kube-") {
            full = full.replace(&format!("-{}:", self.arch), ":");
        }
        let retagged = self
            .cluster
            .spec
            .artifacts
            .retag
            .iter()
            .filter_map(|(from, to)| {
                let rest = full
                    .strip_prefix(from.trim_end_matches('/'))
                    .filter(|rest| rest.is_empty() || rest.starts_with(['/', ':']))?;
                Some(normalize(&format!("{}{rest}", to.trim_end_matches('/'))))
            });
        // In any registry but Kubernetes' own, kubeadm looks for CoreDNS one level higher.
        let retagged =
            retagged.flat_map(|alias| [alias.replace("/coredns/coredns:", "/coredns:"), alias]);
        let mut aliases: BTreeSet<_> = retagged.chain([full.clone()]).collect();
        let for_kubeadm = aliases.iter().flat_map(|alias| self.kubeadm_aliases(alias));
        aliases.extend(for_kubeadm.collect::<Vec<_>>());
        aliases.remove(name);
        aliases
    }
}
