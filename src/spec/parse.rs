//! Merges `defaults` into each node, and parses the result into types.

use std::path::PathBuf;

use anyhow::Result;

use super::{NodeSpec, Spec};
use crate::document::{Kind, Tree};
use crate::error::{Faults, bad_input, refuse};
use crate::secrets;

const MAX_NODES: usize = 10_000;
/// Of `defaults`, times the nodes that each get a copy.
const MAX_DEFAULTS_MIB: usize = 256;

/// With one of these unread, the rest of the spec would be misjudged.
const FOUNDATIONS: [&str; 8] = [
    "address",
    "endpoint",
    "external",
    "kubernetes",
    "os",
    "podSubnet",
    "roles",
    "serviceSubnet",
];

pub(super) fn within_node<S: AsRef<str>>(keys: &[S]) -> &[S] {
    match keys {
        [first, rest @ ..] if first.as_ref() == "defaults" => rest,
        [first, _, rest @ ..] if first.as_ref() == "nodes" => rest,
        _ => keys,
    }
}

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
    /// A value that cannot be read is left out and added to `faults`, if the rest can do without it.
    pub fn from_tree(mut tree: Tree, dir: PathBuf, faults: &mut Faults) -> Result<Self> {
        let mut unread = Vec::new();
        for origin in tree.origins_of(secrets::MASK) {
            faults.add(&bad_input!(
                "{origin}: `{}` is what `nodebake spec` prints in a secret's place; put the secret back, or print the spec with --show-secrets",
                secrets::MASK
            ));
        }
        let count = node_trees(&mut tree).count();
        let origin = tree.locate(&["nodes"]);
        origin.check_limit(count, MAX_NODES, "there are more nodes")?;
        if let Some(mut defaults) = tree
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
            defaults.typed_in_part::<NodeSpec>(&["defaults"], &mut unread, faults)?;
            if let Kind::Map(root) = &mut tree.kind {
                root.insert("defaults".into(), defaults.clone());
            }
            for node in node_trees(&mut tree).filter(|node| node.kind != Kind::Null) {
                let kind = std::mem::replace(&mut node.kind, defaults.kind.clone());
                let origin = node.origin.clone();
                node.merge(Tree { origin, kind });
            }
        }
        let settings = tree.typed_in_part(&[], &mut unread, faults)?;
        let unread = Vec::from_iter(unread.iter().map(|keys| within_node(keys).to_vec()));
        let is_foundation = |key: &String| FOUNDATIONS.contains(&key.as_str());
        if (unread.iter()).any(|keys| keys.is_empty() || keys.iter().any(is_foundation)) {
            return Err(faults.error());
        }
        Ok(Self {
            settings,
            tree,
            unread,
            dir,
            file: None,
        })
    }
}
