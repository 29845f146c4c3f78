//! Keeps two images of one run from having one name on their platform.

use std::cell::RefCell;
use std::collections::BTreeMap;

use anyhow::Result;
use nodebake_core::platform::Provider;

use crate::job::ClusterRun;
use crate::node::Node;

/// The node that has each name. A default name comes from the base's system, so these are known
/// only as the bases are opened.
#[derive(Default)]
pub struct PlatformNames(RefCell<BTreeMap<(Provider, String), String>>);

impl PlatformNames {
    /// Fails if another node has this node's name. A node that is baked once more keeps its own.
    pub fn claim(&self, cluster: &ClusterRun, node: &Node) -> Result<()> {
        let Some(provider) = node.spec.provider else {
            return Ok(());
        };
        let claimant = match cluster.name() {
            Some(cluster) => format!("{} of {cluster}", node.name),
            None => node.name.to_owned(),
        };
        let mut holders = self.0.borrow_mut();
        let entry = holders.entry((provider, node.identity_on_platform()));
        let holder = entry.or_insert_with(|| claimant.clone());
        if *holder == claimant {
            return Ok(());
        }
        let message = format!(
            "the images of {holder} and {claimant} would have one name on {provider}; give one of them an `image.name` of its own"
        );
        Err(node.fault(&["image", "name"], message))
    }
}
