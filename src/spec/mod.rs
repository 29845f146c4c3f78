//! The spec: what the user asks for, merged from its layers and parsed into types.

mod addons;
mod artifacts;
mod cluster;
mod groups;
mod machine;
mod network;
mod node;
mod packages;
mod parse;
mod pki;
mod runtime;
mod schema;
mod section;
mod security;
mod windows;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::Value;

pub use addons::*;
pub use artifacts::*;
pub use cluster::*;
pub use machine::*;
pub use network::*;
pub use node::*;
pub use packages::*;
pub use parse::node_trees;
pub use pki::*;
pub use schema::schema_for_editors;
pub use security::*;
pub use windows::*;

use crate::document::{Origin, Tree, display_keys};
use crate::error::{BadInput, bad_input};
use crate::platform::keywords;
use crate::report::Warning;
use crate::secrets;
use crate::values::{DnsName, Mode};

keywords! { ApiVersion { V1 = "nodebake/v1" } }

section::record! {
    /// A nodebake spec.
    Settings {
        /// The version of this format.
        api_version: ApiVersion,
        /// The release, and how nodes are set up.
        kubernetes: Kubernetes,
        /// What all nodes share.
        #[serde(default)]
        cluster: ClusterSpec,
        /// Keys and certificates.
        #[serde(default)]
        pki: Pki,
        /// Binaries and container images.
        #[serde(default)]
        artifacts: ArtifactsSpec,
        /// The disk image that `bake` downloads and starts from, unless `--base` names one.
        #[serde(default)]
        base: Option<BaseSpec>,
        /// Any node setting, for every node.
        #[serde(default, skip_serializing)]
        defaults: NodeSpec,
        /// Any node setting, for the nodes that list the group.
        #[serde(default, serialize_with = "groups::names_alone")]
        groups: BTreeMap<String, NodeSpec>,
        /// The nodes, by name.
        nodes: BTreeMap<DnsName, NodeSpec>,
    }
}

/// The settings, with `defaults` merged into each node, and where each of them was written.
#[derive(Debug, derive_more::Deref)]
pub struct Spec {
    #[deref]
    settings: Settings,
    tree: Tree,
    /// The keys of the values that could not be read, less `defaults` or the node's name.
    unread: Vec<Vec<String>>,
    /// What the spec's paths are relative to.
    pub dir: PathBuf,
    /// `None` for one that is made of an inventory or var files alone.
    pub file: Option<PathBuf>,
}

impl Spec {
    pub fn host_path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.dir.join(path)
    }

    pub fn origin(&self, keys: &[&str]) -> &Origin {
        self.tree.locate(keys)
    }

    /// The value at `keys` as it was written. A node's includes its `defaults`.
    pub fn written(&self, keys: &[&str]) -> Option<&Tree> {
        self.tree.at(keys)
    }

    /// `file:line: the.keys`, to begin a message with. It is the same for all the nodes that take
    /// the value from `defaults` or a group.
    pub fn place(&self, keys: &[&str]) -> String {
        let mut lower = vec![vec!["defaults"]];
        let groups = match keys {
            ["nodes", name, ..] => self.written(&["nodes", name, "groups"]),
            _ => None,
        };
        let groups = (0..).map_while(|index: usize| groups?.get(&index.to_string())?.text());
        lower.extend(groups.map(|name| vec!["groups", name]));
        let shared = match keys {
            ["nodes", _, rest @ ..] if !rest.is_empty() => (lower.iter())
                .map(|start| [start, rest].concat())
                .find(|it| {
                    self.written(it)
                        .is_some_and(|it| Some(it) == self.written(keys))
                }),
            _ => None,
        };
        let shown = display_keys(shared.as_deref().unwrap_or(keys));
        format!("{}: {shown}", self.origin(keys))
    }

    /// Bad input at `keys`. It has no message where it only follows from a value that was not read.
    pub fn fault(&self, keys: &[&str], message: impl Display) -> anyhow::Error {
        let own = parse::within_node(keys);
        let follows = |unread: &Vec<String>| {
            unread == own
                || unread
                    .split_last()
                    .is_some_and(|it| it.1 == own && !own.is_empty())
        };
        match self.unread.iter().any(follows) {
            true => BadInput(Vec::new()).into(),
            false => bad_input!("{}: {message}", self.place(keys)),
        }
    }

    pub fn warning(&self, keys: &[&str], cause: impl Display, remedy: impl Display) -> Warning {
        Warning::new(self.place(keys), cause, remedy)
    }

    /// The spec with its defaults filled in. Read back, it gives the same settings.
    pub fn effective(&self) -> Result<Value> {
        let mut value = serde_json::to_value(&self.settings)?;
        drop_unset(&mut value);
        Ok(value)
    }
}

pub fn schema() -> schemars::Schema {
    schemars::schema_for!(Settings)
}

/// Masks the secrets in [`Spec::effective`], and returns whether there were any.
pub fn mask_secrets(effective: &mut Value) -> bool {
    let mut found = false;
    let nodes = effective.get_mut("nodes").and_then(Value::as_object_mut);
    let files = nodes
        .into_iter()
        .flat_map(|it| it.values_mut())
        .filter_map(|it| it.get_mut("files")?.as_array_mut());
    for file in files.flatten() {
        let mode = file
            .get("mode")
            .and_then(|it| it.as_str()?.parse::<Mode>().ok());
        if let Some(content) = file
            .get_mut("content")
            .filter(|_| mode.is_some_and(|it| it.0 & 0o004 == 0))
        {
            (*content, found) = (secrets::MASK.into(), true);
        }
    }
    secrets::mask(effective) || found
}

fn drop_unset(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_unset),
        Value::Object(map) => map.retain(|key, value| {
            // In these a null means "drop nodebake's own".
            let free_form =
                ["admission", "extraArgs", "config", "sysctls", "values"].contains(&key.as_str());
            if !free_form || value.get("roles").is_some() {
                drop_unset(value);
            }
            !value.is_null()
        }),
        _ => {}
    }
}
