//! These tests cover the commands that need no disk image.

pub mod artifacts;
mod bad_input;
mod commands;
mod node_files;
mod pki;
mod state;
mod tokens;

use serde_json::Value;

use crate::support::Project;

/// A control-plane node, an addressed worker and a generic one.
pub const CLUSTER: &str = "\
apiVersion: nodebake/v1
kubernetes:
  version: v1.34.3
nodes:
  cp1: {roles: [control-plane], address: 10.77.0.11}
  w1: {roles: [worker], address: 10.77.0.21}
  pool: {roles: [worker]}
";

pub fn with_settings<'a>(args: &[&'a str], settings: &[&'a str]) -> Vec<&'a str> {
    args.iter()
        .copied()
        .chain(settings.iter().flat_map(|setting| ["--set", setting]))
        .collect()
}

/// Renders every node's configuration into `out/NODE`.
#[track_caller]
pub fn render(project: &Project, settings: &[&str]) {
    project.ok(&with_settings(
        &[
            "render",
            "--all",
            "--skip-tags",
            "artifacts",
            "--force",
            "-o",
            "out",
        ],
        settings,
    ));
}

#[track_caller]
pub fn rendered(settings: &[&str]) -> Project {
    let project = Project::new(CLUSTER);
    render(&project, settings);
    project
}

/// Parses a YAML file below `out/NODE/etc/kubernetes`.
#[track_caller]
pub fn config(project: &Project, node: &str, file: &str) -> Value {
    serde_saphyr::from_str(&project.read(&format!("out/{node}/etc/kubernetes/{file}"))).unwrap()
}

#[track_caller]
pub fn command(project: &Project, node: &str, pod: &str) -> Vec<String> {
    let pod = config(project, node, &format!("manifests/{pod}.manifest"));
    serde_json::from_value(pod["spec"]["containers"][0]["command"].clone()).unwrap()
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}
