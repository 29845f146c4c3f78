//! Reads the entries of `run`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::Result;
use nodebake_core::document::display_keys;
use nodebake_core::error::{Faults, refuse};
use nodebake_core::plan::{Content, Program, Script, ScriptContent, ScriptFile};
use nodebake_core::read_once::ReadOnce;
use nodebake_core::secrets;

use super::script_files::{self, ReadSource};
use super::{playbooks, sources};
use crate::node::Node;
use crate::spec;

/// Returns each script with its name. The scripts have no variables yet, as those depend on the base.
pub fn read(
    node: &Node,
    texts: &ReadOnce<PathBuf, String>,
    read_source: ReadSource,
) -> Result<Vec<(String, Script)>> {
    let read = |(index, entry): (usize, &spec::Script)| {
        let index = index.to_string();
        let keys = ["run", index.as_str()];
        let (name, program) = match (&entry.content, &entry.source, &entry.ansible) {
            // A shell takes a CR or a byte order mark for part of a command, so scripts are decoded as text.
            (Some(text), None, None) => {
                program_of(node, &keys, display_keys(keys), &text.replace("\r\n", "\n"))?
            }
            (None, Some(path), None) => {
                let text = texts.get(node.cluster.spec.host_path(path), |path| {
                    nodebake_core::text::read(path)
                });
                let text = text.map_err(|error| node.fault(&keys, error))?;
                program_of(node, &keys, path.display().to_string(), &text)?
            }
            (None, None, Some(ansible)) => playbooks::read(node, &index, ansible, read_source)?,
            _ => {
                let message = "give exactly one of `content`, `source` and `ansible`";
                return Err(node.fault(&keys, message));
            }
        };
        let script = Script {
            place: node.place(&keys),
            program,
            variables: BTreeMap::new(),
            with: with_files(node, &index, &entry.with, read_source)?,
            has_network: entry.network,
        };
        Ok((name, script))
    };
    Faults::gather(node.spec.run.iter().enumerate().map(read))
}

fn program_of(node: &Node, keys: &[&str], name: String, text: &str) -> Result<(String, Program)> {
    sources::check_rights(node, &name, text, || node.place(keys))?;
    if secrets::is_state(text.as_bytes()) {
        return Err(node.fault(keys, format!("{name} is a cluster's state; name a script")));
    }
    let text = ScriptContent {
        content: Content::Bytes(text.into()),
        is_secret: secrets::is_in_text(text),
    };
    Ok((name, Program::Text(text)))
}

fn with_files(
    node: &Node,
    index: &str,
    paths: &[PathBuf],
    read_source: ReadSource,
) -> Result<Vec<ScriptFile>> {
    let place = node.place(&["run", index, "with"]);
    let mut names = BTreeSet::new();
    let mut files = Vec::new();
    for path in paths {
        let path = node.cluster.spec.host_path(path);
        let name = script_files::own_name(&path);
        files.extend(script_files::listed(&name, &read_source(path, &place)?));
        if !names.insert(name.clone()) {
            refuse!(
                "{place}: two entries are called {name}, and the script finds each by its last name; rename one, or name the folder that holds it"
            );
        }
    }
    Ok(files)
}
