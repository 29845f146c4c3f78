//! Gathers the API server's flags and mounts for the policies.

use anyhow::Result;
use serde_json::Value;

use crate::node::steps::kubernetes::{Args, NamedPath, matches_any};
use crate::node::steps::{Context, Entries};
use crate::spec::flag_name;

/// The flags and mounts that the API server needs for the policies to take effect.
#[derive(Default)]
pub struct Policies {
    pub args: Args,
    /// The folders that the pod must mount.
    pub folders: Vec<Folder>,
    /// The files that the user's settings for the policies name.
    pub named: Vec<NamedPath>,
}

#[derive(PartialEq)]
pub struct Folder {
    pub path: String,
    pub is_written: bool,
}

impl Policies {
    /// Returns the path of the file `name`, and notes that its folder must be mounted.
    pub(super) fn path(&mut self, cx: &Context, name: &str) -> String {
        let folder = Folder {
            path: cx.node.layout.config_file("policies"),
            is_written: false,
        };
        let path = format!("{}/{name}", folder.path);
        if !self.folders.contains(&folder) {
            self.folders.push(folder);
        }
        path
    }

    /// Writes the file `name` for `flag`. `setting` is the key of `cluster` that it is made from.
    pub(super) fn configure(
        &mut self,
        cx: &Context,
        out: &mut Entries,
        flag: &str,
        name: &str,
        setting: &str,
        content: &Value,
    ) -> Result<()> {
        let path = self.path(cx, name);
        self.args.set(flag, &path);
        out.yaml(
            path,
            content,
            cx.node.cluster.spec.secrecy(&["cluster", setting]),
        )
    }
}

/// Refuses those of the user's flags that match `patterns`, as `setting` would lose its effect.
pub(super) fn refuse_beside(cx: &Context, patterns: &[&str], setting: &str) -> Result<()> {
    let mut flags = cx.node.spec.api_server.extra_args.0.keys();
    match flags.find(|flag| matches_any(patterns, &flag_name(flag))) {
        Some(flag) => Err(cx.node.fault(
            &["apiServer", "extraArgs", flag],
            format!("{setting} also configures this; keep one of the two"),
        )),
        None => Ok(()),
    }
}
