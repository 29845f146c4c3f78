//! These tests cover `bootstrap: kubeadm`, the installed runtime, packages, scripts and sysprep.

mod containerd;
mod customize;
mod images;
mod join;
pub mod machine;
mod node;
pub mod qemu;
mod sysprep;

use serde_json::{Value, json};

use crate::support::Project;

const RENDER: [&str; 6] = ["render", "-o", "out", "--force", "--skip-tags", "artifacts"];

/// A spec with `bootstrap: kubeadm` and one node, `capi`. It is JSON with one key on each line.
fn spec(version: &str, node: Value) -> Value {
    json!({
        "apiVersion": "nodebake/v1",
        "kubernetes": {"version": version, "bootstrap": "kubeadm"},
        "nodes": {"capi": node},
    })
}

fn project(spec: &Value) -> Project {
    Project::new(&format!("{spec:#}"))
}

/// Renders the node's configuration into `out`.
#[track_caller]
fn rendered(version: &str, node: Value) -> Project {
    let project = project(&spec(version, node));
    project.ok(&RENDER);
    project
}

/// Asserts that rendering the node is refused, in a message with the line and each of `words`.
#[track_caller]
fn assert_refused(node: Value, words: &[&str]) {
    let message = project(&spec("v1.34.3", node)).refused(&RENDER);
    for word in words.iter().chain(&["nodebake.yaml:"]) {
        assert!(message.contains(word), "no {word:?} in: {message}");
    }
}
