//! What the user is told about the nodes that were planned.

use anyhow::Result;
use nodebake_core::facts::BaseFacts;

use super::Loaded;
use crate::node::Node;
use crate::node::steps::PlannedNode;

impl Loaded<'_> {
    pub fn warn(&self, planned: &[PlannedNode]) -> Result<()> {
        let project = self.project;
        let cluster = &project.cluster;
        let nodes = project.nodes(&self.names, BaseFacts::Unknown)?;
        project.report_conflicts(&self.stored, &nodes, self.report);
        let asking = nodes.iter().find(|node| !node.has_serving_certificate());
        if let Some(node) = asking
            && cluster.has_static_bootstrap()
            && cluster.spec.cluster.kubelet_serving.is_none()
        {
            self.report.notice(&format!(
                "{} holds no serving certificate, so its kubelet will request one. `kubectl logs` and `exec` work on such a node only after its certificate signing request is approved, with `kubectl certificate approve` or by an approver among the add-ons. `cluster.kubeletServing: selfSigned` needs no approval, but turns off certificate verification for every kubelet",
                node.name
            ));
        }
        let warnings = planned.iter().flat_map(|planned| &planned.warnings);
        warnings.for_each(|warning| self.report.warn(warning.clone()));
        Ok(())
    }

    /// Tells the user if a new image would lose etcd's data: a single control-plane node has no
    /// other member to copy the data from.
    pub fn tell_what_new_images_lose<'n>(&self, nodes: impl Iterator<Item = &'n Node<'n>>) {
        let is_single = self.project.cluster.control_planes.len() == 1;
        for Node { name, .. } in nodes.filter(|node| {
            let prefix = format!("{}/", node.name);
            let is_known = self.stored.leaves.keys().any(|id| id.starts_with(&prefix));
            is_single && is_known && node.runs_etcd() && node.spec.data_disk.is_none()
        }) {
            self.report.notice(&format!(
                "if {name} already runs, replacing its disk with this image loses every object in the cluster and etcd's snapshots, as it is the only control-plane node and has no `dataDisk`. `nodebake update` keeps them"
            ));
        }
    }
}
