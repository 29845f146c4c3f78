//! Ansible's YAML inventory format. What Ansible would skip with a warning is refused.

use anyhow::Result;
use nodebake_core::document::{self, Kind, Tree};
use nodebake_core::error::{did_you_mean, refuse};

use super::model::{Inventory, Vars};

pub const EXPORT: &str = "give it the output of `ansible-inventory --list --yaml`";
const KEYS: [&str; 3] = ["hosts", "children", "vars"];

pub fn parse(inventory: &mut Inventory, text: &str, source: &str) -> Result<()> {
    let root = document::parse(text, source)?;
    if let Some(mark) = root.get("plugin").or(root.get("_meta")) {
        refuse!(
            "{}: nodebake does not read dynamic inventories; {EXPORT}",
            mark.origin
        );
    }
    (entries(root, "groups")?.into_iter())
        .try_for_each(|(name, body)| group(inventory, &name, body))
}

fn group(inventory: &mut Inventory, name: &str, body: Tree) -> Result<()> {
    inventory.group(name, &body.origin)?;
    for (key, section) in entries(body, "`hosts`, `children` and `vars`")? {
        match key.as_str() {
            "hosts" => {
                for (hosts, vars) in names(section, "hosts")? {
                    let origin = vars.origin.clone();
                    inventory.add_hosts(name, &hosts, variables(vars)?, &origin)?;
                }
            }
            "children" => {
                for (child, body) in names(section, "groups")? {
                    inventory.add_child(name, &child, &body.origin)?;
                    group(inventory, &child, body)?;
                }
            }
            "vars" => {
                for (variable, value) in variables(section)? {
                    inventory.set_group_variable(name, &variable, value)?;
                }
            }
            _ => refuse!(
                "{}: the group `{name}` has the key `{key}`, but takes only {}{}",
                section.origin,
                KEYS.join(", "),
                did_you_mean(&key, KEYS)
            ),
        }
    }
    Ok(())
}

pub fn variables(tree: Tree) -> Result<Vars> {
    Ok(entries(tree, "variables")?.into_iter().collect())
}

/// Returns the entries of a map of hosts or groups. A map with one name may be written as that
/// name.
fn names(tree: Tree, what: &str) -> Result<Vec<(String, Tree)>> {
    match tree.text() {
        Some(name) if !name.contains(char::is_whitespace) => {
            Ok(vec![(name.to_owned(), Tree::empty_map(&tree.origin))])
        }
        _ => entries(tree, what),
    }
}

/// Returns a map's entries in the order of the file, as a later value for a host replaces an
/// earlier one.
fn entries(tree: Tree, what: &str) -> Result<Vec<(String, Tree)>> {
    let mut entries = match tree.kind {
        Kind::Null => Vec::new(),
        Kind::Map(map) => map.into_iter().collect(),
        _ => refuse!(
            "{}: expected a map of {what}, with `:` after each name and no `-` before it",
            tree.origin
        ),
    };
    entries.sort_by_key(|(_, tree)| tree.origin.line);
    Ok(entries)
}
