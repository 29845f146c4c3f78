//! Settings that lie between `defaults` and a node's own.

use std::collections::BTreeMap;

use anyhow::Result;
use nodebake_core::document::{Kind, Tree, display_keys};
use nodebake_core::error::{Faults, did_you_mean, refuse};

use super::node::NodeSpec;

/// `defaults`, or a group. Its settings are read as part of each node, which may complete them.
#[derive(
    Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize, schemars::JsonSchema,
)]
#[schemars(with = "NodeSpec", inline)]
pub struct Layer {
    #[serde(flatten, skip_serializing)]
    settings: BTreeMap<String, serde::de::IgnoredAny>,
}

/// Returns the node's groups. Their order does not matter, so two groups may differ only in
/// settings that the node sets itself.
pub fn of_node<'a>(
    name: &str,
    node: &Tree,
    defaults: Option<&Tree>,
    groups: &'a BTreeMap<String, Tree>,
) -> Result<Vec<&'a Tree>> {
    let listed = node.get("groups").or_else(|| defaults?.get("groups"));
    let Some(Kind::List(listed)) = listed.map(|tree| &tree.kind) else {
        return Ok(Vec::new());
    };
    let find = |item: &Tree| {
        let wanted = item.text().unwrap_or_default();
        match groups.get_key_value(wanted) {
            Some(found) => Ok(found),
            None => refuse!(
                "{}: groups: there is no group `{wanted}`; add it under `groups`{}",
                item.origin,
                did_you_mean(wanted, groups.keys().map(String::as_str))
            ),
        }
    };
    let found = Faults::gather(listed.iter().map(find))?;
    for (index, (second, upper)) in found.iter().enumerate() {
        for (first, lower) in found.iter().take(index) {
            if let Some(clash) = contradiction(lower, upper, Some(node)) {
                refuse!(
                    "{}: groups.{second}.{}: the group `{first}` has another value for this, at {}, and the node {name} is in both; make them agree, or set it on the node",
                    clash.second.origin,
                    display_keys(clash.keys),
                    clash.first.origin
                );
            }
        }
    }
    Ok(found.into_iter().map(|(_, group)| group).collect())
}

/// A setting for which two groups have different values.
struct Contradiction<'a> {
    keys: Vec<&'a str>,
    first: &'a Tree,
    second: &'a Tree,
}

/// The first setting in which two groups differ, and which the node does not set in its `own` settings.
fn contradiction<'a>(
    first: &'a Tree,
    second: &'a Tree,
    own: Option<&Tree>,
) -> Option<Contradiction<'a>> {
    let (Kind::Map(lower), Kind::Map(upper)) = (&first.kind, &second.kind) else {
        return compare_unmerged(first, second, own);
    };
    if own.is_some_and(|own| !matches!(own.kind, Kind::Map(_))) {
        return None;
    }
    lower.iter().find_map(|(key, first)| {
        let second = upper.get(key)?;
        let own = own.and_then(|own| own.get(key));
        let mut found = if key == "files" {
            files(first).find_map(|(path, file)| {
                compare_unmerged(
                    file,
                    file_at(second, path)?,
                    own.and_then(|own| file_at(own, path)),
                )
            })?
        } else {
            contradiction(first, second, own)?
        };
        found.keys.insert(0, key.as_str());
        Some(found)
    })
}

/// Compares values that replace each other without being merged, as two files with one path do.
fn compare_unmerged<'a>(
    first: &'a Tree,
    second: &'a Tree,
    own: Option<&Tree>,
) -> Option<Contradiction<'a>> {
    (own.is_none() && !is_same(first, second)).then_some(Contradiction {
        keys: Vec::new(),
        first,
        second,
    })
}

fn files(list: &Tree) -> impl Iterator<Item = (&str, &Tree)> {
    let items = (0..).map_while(|index: usize| list.get(&index.to_string()));
    items.filter_map(|file| Some((file.get("path")?.text()?, file)))
}

fn file_at<'a>(list: &'a Tree, path: &str) -> Option<&'a Tree> {
    files(list).find_map(|(own, file)| (own == path).then_some(file))
}

fn is_same(first: &Tree, second: &Tree) -> bool {
    let plain = |tree: &Tree| tree.typed::<serde_json::Value>(&[]).ok();
    plain(first) == plain(second) || (first.text().is_some() && first.text() == second.text())
}
