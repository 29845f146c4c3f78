//! Expands a node that has a `matrix` into one node for each choice of groups.

use std::collections::BTreeMap;

use anyhow::Result;
use nodebake_core::document::{Kind, Tree, display_keys};
use nodebake_core::error::{Faults, did_you_mean, refuse};
use nodebake_core::values::DnsName;

pub const MAX_NODES: usize = 10_000;
/// The limit on the size of shared settings, times the nodes that each get a copy.
pub const MAX_COPIED_MIB: usize = 256;

const KEY: &str = "matrix";

/// For each node that a matrix made, the name of the node that has the matrix.
pub type MatrixNames = BTreeMap<String, String>;

/// A node as it was written, with the lists of its matrix taken out.
struct Matrix {
    name: String,
    node: Tree,
    lists: Vec<Vec<Tree>>,
    /// `file:line: nodes.NAME.matrix`, to begin a message with.
    place: String,
}

/// Replaces each node that has a matrix by the nodes that it stands for.
pub fn expand(tree: &mut Tree) -> Result<MatrixNames> {
    refuse_in_shared_layers(tree)?;
    let matrices = take_matrices(tree)?;
    let default_groups = tree.at(&["defaults", "groups"]).cloned();
    let mut names = MatrixNames::new();
    let Some(nodes) = nodes_of(tree) else {
        return Ok(names);
    };
    check_limits(&matrices, nodes.len())?;
    for matrix in &matrices {
        for index in 0..matrix.count() {
            let choice = matrix.choice(index);
            let name = matrix.name_of(&choice)?;
            if let Some(other) = nodes.get(&name) {
                // Null deletes a node, whichever way it was made.
                if other.kind == Kind::Null {
                    continue;
                }
                refuse!(
                    "{}: this makes a node named {name}, and so does {}; rename a node or a group. To change some nodes of a matrix, change one of their groups",
                    matrix.place,
                    other.origin
                );
            }
            nodes.insert(name.clone(), matrix.node_of(&choice, &default_groups));
            names.insert(name, matrix.name.clone());
        }
    }
    Ok(names)
}

fn nodes_of(tree: &mut Tree) -> Option<&mut BTreeMap<String, Tree>> {
    let Kind::Map(root) = &mut tree.kind else {
        return None;
    };
    match &mut root.get_mut("nodes")?.kind {
        Kind::Map(nodes) => Some(nodes),
        _ => None,
    }
}

fn entries<'a>(tree: &'a Tree, key: &str) -> Vec<(&'a String, &'a Tree)> {
    match tree.get(key).map(|section| &section.kind) {
        Some(Kind::Map(map)) => map.iter().collect(),
        _ => Vec::new(),
    }
}

fn items(list: &Tree) -> &[Tree] {
    match &list.kind {
        Kind::List(items) => items,
        _ => &[],
    }
}

fn refuse_in_shared_layers(tree: &Tree) -> Result<()> {
    let groups = entries(tree, "groups").into_iter();
    let in_groups = groups.map(|(name, _)| vec!["groups", name.as_str(), KEY]);
    for keys in in_groups.chain([vec!["defaults", KEY]]) {
        if let Some(matrix) = tree.at(&keys).filter(|matrix| matrix.kind != Kind::Null) {
            refuse!(
                "{}: {}: only a node can have a matrix; move it to a node under `nodes`",
                matrix.origin,
                display_keys(&keys)
            );
        }
    }
    Ok(())
}

/// Checks the matrices, and takes their nodes out of the tree.
fn take_matrices(tree: &mut Tree) -> Result<Vec<Matrix>> {
    let nodes = entries(tree, "nodes").into_iter();
    let read = nodes.filter_map(|(name, node)| Matrix::read(name, node, tree).transpose());
    let matrices = Faults::gather(read)?;
    for matrix in &matrices {
        tree.remove(&["nodes".into(), matrix.name.clone()]);
    }
    Ok(matrices)
}

/// Counts before any node is made, as a few lines can stand for billions of nodes.
fn check_limits(matrices: &[Matrix], other_nodes: usize) -> Result<()> {
    let mut nodes = other_nodes;
    let mut weight: usize = 0;
    for matrix in matrices {
        nodes = nodes.saturating_add(matrix.count());
        if nodes > MAX_NODES {
            refuse!(
                "{}: with this matrix the spec has more nodes than the limit of {MAX_NODES}; shorten its lists, or split the spec",
                matrix.place
            );
        }
        weight = weight.saturating_add(matrix.node.weight().saturating_mul(matrix.count()));
        if weight > MAX_COPIED_MIB << 20 {
            refuse!(
                "{}: copied to {} nodes, this node's settings are larger than the limit of {MAX_COPIED_MIB} MiB; give long files as `source`, not `content`",
                matrix.place,
                matrix.count()
            );
        }
    }
    Ok(())
}

impl Matrix {
    fn read(name: &str, node: &Tree, spec: &Tree) -> Result<Option<Self>> {
        let Some(written) = node.get(KEY).filter(|matrix| matrix.kind != Kind::Null) else {
            return Ok(None);
        };
        let keys = display_keys(["nodes", name, KEY]);
        let is_list = |tree: &Tree| matches!(tree.kind, Kind::List(_));
        if !is_list(written) || !items(written).iter().all(is_list) {
            refuse!(
                "{}: {keys}: expected lists of groups within a list, such as [[k133, k134], [aws, azure]]",
                written.origin
            );
        }
        if let Some(empty) = items(written).iter().find(|list| items(list).is_empty()) {
            refuse!(
                "{}: {keys}: a list is empty, so the matrix would make no node; name a group in it, or remove it",
                empty.origin
            );
        }
        let groups = items(written).iter().flat_map(items);
        Faults::gather(groups.map(|group| check_group(group, &keys, spec)))?;
        let lists = items(written).iter().map(|list| items(list).to_vec());
        let mut node = node.clone();
        node.remove(&[KEY.into()]);
        let matrix = Self {
            name: name.to_owned(),
            node,
            lists: lists.collect(),
            place: format!("{}: {keys}", written.origin),
        };
        Ok(Some(matrix).filter(|matrix| !matrix.lists.is_empty()))
    }

    fn count(&self) -> usize {
        let lengths = self.lists.iter().map(Vec::len);
        lengths.fold(1, usize::saturating_mul)
    }

    /// One group from each list. Each `index` below [`Self::count`] gives another choice.
    fn choice(&self, mut index: usize) -> Vec<&Tree> {
        let mut choice = Vec::new();
        for list in &self.lists {
            choice.extend(list.get(index % list.len()));
            index /= list.len();
        }
        choice
    }

    fn name_of(&self, choice: &[&Tree]) -> Result<String> {
        let mut words = vec![self.name.as_str()];
        words.extend(choice.iter().filter_map(|group| group.text()));
        let name = words.join("-");
        if name.parse::<DnsName>().is_err() {
            refuse!(
                "{}: this makes a node named {name:.100}, which is not a DNS name; name the groups with lower-case letters, digits, `-` and `.`, and keep the whole to 63 characters",
                self.place
            );
        }
        Ok(name)
    }

    /// The chosen groups come first, so that `{group1}` is the choice from the first list.
    fn node_of(&self, choice: &[&Tree], default_groups: &Option<Tree>) -> Tree {
        let mut node = self.node.clone();
        let listed = self.node.get("groups").or(default_groups.as_ref());
        // A value that is not a list is left for the parser to report.
        if listed.is_some_and(|listed| !matches!(listed.kind, Kind::List(_) | Kind::Null)) {
            return node;
        }
        let groups = choice.iter().copied().chain(listed.map_or(&[][..], items));
        let groups = Tree {
            origin: listed.unwrap_or(&self.node).origin.clone(),
            kind: Kind::List(groups.cloned().collect()),
        };
        node.merge_at("groups", groups);
        node
    }
}

fn check_group(group: &Tree, keys: &str, spec: &Tree) -> Result<()> {
    let origin = &group.origin;
    let Some(name) = group.text() else {
        refuse!("{origin}: {keys}: expected the name of a group; put its settings under `groups`");
    };
    if spec.at(&["groups", name]).is_none() {
        let known = entries(spec, "groups");
        let nearest = did_you_mean(name, known.iter().map(|(name, _)| name.as_str()));
        refuse!("{origin}: {keys}: there is no group `{name}`; add it under `groups`{nearest}");
    }
    Ok(())
}
