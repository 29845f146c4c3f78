//! Merges `defaults` and its groups into each node, and parses the result into types.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use nodebake_core::document::{Kind, Tree};
use nodebake_core::error::{Faults, bad_input, refuse};
use nodebake_core::secrets;

use super::matrix::{self, MAX_COPIED_MIB, MAX_NODES};
use super::merged::Spec;
use super::node::NodeSpec;
use super::settings::within_node;

/// If one of these keys cannot be read, checking the rest of the spec would give misleading errors.
const ESSENTIAL_KEYS: [&str; 8] = [
    "address",
    "endpoint",
    "external",
    "kubernetes",
    "os",
    "podSubnet",
    "roles",
    "serviceSubnet",
];

fn node_trees(tree: &mut Tree) -> impl Iterator<Item = &mut Tree> {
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

/// Merges `defaults` and the groups into each node. Each of those layers is checked alone first, so
/// that an error in it is reported once, where it was written.
fn inherit(tree: &mut Tree, unread: &mut Vec<Vec<String>>, faults: &mut Faults) -> Result<()> {
    let Kind::Map(root) = &mut tree.kind else {
        return Ok(());
    };
    let is_stated = |tree: &&mut Tree| tree.kind != Kind::Null;
    if let Some(defaults) = root.get_mut("defaults").filter(is_stated) {
        defaults.check_layer::<NodeSpec>(&["defaults"], unread, faults)?;
    }
    let defaults = root.get_mut("defaults").filter(is_stated).cloned();
    let groups = checked_groups(root, unread, faults)?;
    let Some(Kind::Map(nodes)) = root.get_mut("nodes").map(|tree| &mut tree.kind) else {
        return Ok(());
    };
    nodes.retain(|_, node| node.kind != Kind::Null);
    let lower = nodes.iter().map(|(name, node)| {
        let own = super::groups::of_node(name, node, defaults.as_ref(), &groups)?;
        Ok(defaults.iter().chain(own).collect::<Vec<_>>())
    });
    let Some(lower) = faults.note(Faults::gather(lower))? else {
        return Err(faults.error());
    };
    let mut weight = 0;
    for layer in lower.iter().flatten() {
        weight += layer.weight();
        if weight > MAX_COPIED_MIB << 20 {
            refuse!(
                "{}: defaults and groups: copied to {} nodes, these are larger than the limit of {MAX_COPIED_MIB} MiB; give long files as `source`, not `content`",
                layer.origin,
                nodes.len()
            );
        }
    }
    for (node, layers) in nodes.values_mut().zip(lower) {
        let own = std::mem::replace(node, Tree::empty_map(&node.origin));
        layers
            .into_iter()
            .cloned()
            .chain([own])
            .for_each(|layer| node.merge(layer));
        derive_interface_addresses(node);
    }
    Ok(())
}

/// The groups of the spec, by name, each checked as a layer of a node's settings.
fn checked_groups(
    root: &mut BTreeMap<String, Tree>,
    unread: &mut Vec<Vec<String>>,
    faults: &mut Faults,
) -> Result<BTreeMap<String, Tree>> {
    let mut groups = BTreeMap::new();
    if let Some(Kind::Map(stated)) = root.get_mut("groups").map(|tree| &mut tree.kind) {
        for (name, group) in stated {
            if group.kind == Kind::Null {
                *group = Tree::empty_map(&group.origin);
            }
            group.check_layer::<NodeSpec>(&["groups", name], unread, faults)?;
            if let Some(nested) = group.get("groups") {
                refuse!(
                    "{}: groups.{name}.groups: a group cannot be in another group; list both on the node",
                    nested.origin
                );
            }
            groups.insert(name.clone(), group.clone());
        }
    }
    Ok(groups)
}

/// With `network.prefixLength`, the interface gets the node's own address.
fn derive_interface_addresses(node: &mut Tree) {
    let texts = |keys: &[&str]| match node.at(keys).map(|tree| (&tree.kind, tree.text())) {
        Some((Kind::List(items), _)) => items.iter().filter_map(Tree::text).collect(),
        other => other
            .and_then(|(_, text)| text)
            .into_iter()
            .collect::<Vec<_>>(),
    };
    let addresses = texts(&["address"]);
    let lengths = texts(&["network", "prefixLength"]);
    if texts(&["network", "addresses"]).is_empty()
        && !addresses.is_empty()
        && addresses.len() == lengths.len()
    {
        let all: Vec<_> = addresses
            .iter()
            .zip(lengths)
            .map(|(address, length)| format!("{address}/{length}"))
            .collect();
        node.set("network.addresses", all, &node.locate(&["address"]).clone());
    }
}

impl Spec {
    /// Parses the merged tree. A value that cannot be read is left out and added to `faults`, if
    /// the rest can be checked without it.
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
        let Some(matrix_names) = faults.note(matrix::expand(&mut tree))? else {
            return Err(faults.error());
        };
        inherit(&mut tree, &mut unread, faults)?;
        let settings = tree.typed_in_part(&[], &mut unread, faults)?;
        let unread: Vec<_> = unread
            .iter()
            .map(|keys| within_node(keys).to_vec())
            .collect();
        let is_essential = |key: &String| ESSENTIAL_KEYS.contains(&key.as_str());
        if unread
            .iter()
            .any(|keys| keys.is_empty() || keys.iter().any(is_essential))
        {
            return Err(faults.error());
        }
        let spec = Self {
            settings,
            tree,
            unread,
            matrix_names,
            dir,
            file: None,
            is_layered: false,
            layer_files: Vec::new(),

            needs_no_secrets: false,
            pem_files: Default::default(),
        };
        if faults.note(spec.check_matrices_are_generic())?.is_none() {
            return Err(faults.error());
        }
        spec.check_names(faults);
        Ok(spec)
    }

    /// The address may come from a group, so this waits until the groups are merged.
    fn check_matrices_are_generic(&self) -> Result<()> {
        let addressed = self.nodes.iter().filter(|(_, node)| !node.is_generic());
        let faults = addressed.filter_map(|(name, _)| {
            let written_name = self.matrix_names.get(&**name)?;
            let message = format!(
                "an address belongs to one machine, but the node {written_name} has a matrix, which makes generic images; remove the address or the matrix"
            );
            Some(Err::<(), _>(self.fault(&["nodes", name, "address"], message)))
        });
        Faults::gather(faults).map(drop)
    }
}
