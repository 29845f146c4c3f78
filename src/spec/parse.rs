//! Merges `defaults` into each node, and parses the result into types.

use std::path::PathBuf;

use anyhow::Result;

use super::{NodeSpec, Spec};
use crate::document::{Kind, Tree};
use crate::error::refuse;

const MAX_NODES: usize = 10_000;
/// Of `defaults`, times the nodes that each get a copy.
const MAX_DEFAULTS_MIB: usize = 256;

pub fn node_trees(tree: &mut Tree) -> impl Iterator<Item = &mut Tree> {
    let nodes = match &mut tree.kind {
        Kind::Map(root) => root.get_mut("nodes").map(|nodes| &mut nodes.kind),
        _ => None,
    };
    match nodes {
        Some(Kind::Map(nodes)) => Some(nodes.values_mut()),
        _ => None,
    }
    .into_iter()
    .flatten()
}

impl Spec {
    pub fn from_tree(mut tree: Tree, dir: PathBuf) -> Result<Self> {
        let count = node_trees(&mut tree).count();
        let origin = tree.locate(&["nodes"]);
        origin.check_limit(count, MAX_NODES, "there are more nodes")?;
        if let Some(defaults) = tree
            .get("defaults")
            .filter(|tree| tree.kind != Kind::Null)
            .cloned()
        {
            if defaults.weight().saturating_mul(count) > MAX_DEFAULTS_MIB << 20 {
                refuse!(
                    "{}: defaults: copied to {count} nodes, these are larger than the limit of {MAX_DEFAULTS_MIB} MiB; give long files as `source`, not `content`",
                    defaults.origin
                );
            }
            defaults.typed::<NodeSpec>(&["defaults"])?;
            for node in node_trees(&mut tree).filter(|node| node.kind != Kind::Null) {
                let kind = std::mem::replace(&mut node.kind, defaults.kind.clone());
                let origin = node.origin.clone();
                node.merge(Tree { origin, kind });
            }
        }
        Ok(Self {
            settings: tree.typed(&[])?,
            tree,
            dir,
        })
    }
}
