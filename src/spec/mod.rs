//! The spec: what the user asks for, merged from its layers and parsed into types.

mod artifacts;
mod cluster;
mod node;
mod packages;
mod parse;
mod pki;
mod runtime;
mod section;
mod windows;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::Value;

pub use artifacts::*;
pub use cluster::*;
pub use node::*;
pub use packages::*;
pub use parse::node_trees;
pub use pki::*;
pub use windows::*;

use crate::document::{Origin, Tree, display_keys};
use crate::error::bad_input;
use crate::platform::keywords;
use crate::values::DnsName;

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
    /// What the spec's paths are relative to.
    pub dir: PathBuf,
}

impl Spec {
    pub fn host_path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.dir.join(path)
    }

    pub fn origin(&self, keys: &[&str]) -> &Origin {
        self.tree.locate(keys)
    }

    /// `file:line: the.keys`, to begin a message with.
    pub fn place(&self, keys: &[&str]) -> String {
        format!("{}: {}", self.origin(keys), display_keys(keys))
    }

    /// Bad input at `keys`.
    pub fn fault(&self, keys: &[&str], message: impl Display) -> anyhow::Error {
        bad_input!("{}: {message}", self.place(keys))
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

fn drop_unset(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_unset),
        Value::Object(map) => map.retain(|key, value| {
            // In these a null means "drop nodebake's own".
            let free_form = ["extraArgs", "config", "sysctls"].contains(&key.as_str());
            if !free_form || value.get("roles").is_some() {
                drop_unset(value);
            }
            !value.is_null()
        }),
        _ => {}
    }
}
