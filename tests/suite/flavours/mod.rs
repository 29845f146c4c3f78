//! Scripts and Ansible roles that run in a bake.

mod planned;
mod roles;
mod scripts;
mod var_files;

use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Project, Run};

/// A spec whose only node, `pool`, has these settings.
fn spec(node: Value) -> String {
    let spec = json!({
        "apiVersion": "nodebake/v1",
        "kubernetes": {"version": "v1.34.3"},
        "cluster": {"endpoint": "api.example.org:6443"},
        "nodes": {"pool": node},
    });
    serde_json::to_string_pretty(&spec).unwrap()
}

/// Writes files that everyone may read, whatever the umask is, as a private file counts as a secret.
fn write_public(project: &Project, files: &[(&str, &str)]) {
    for (path, text) in files {
        project.write(path, text);
    }
    let names = files.iter().filter_map(|(path, _)| path.split('/').next());
    let mut chmod = Command::new("chmod");
    chmod.args(["-R", "a+rX"]).args(names);
    chmod.current_dir(project.root()).succeeds();
}
