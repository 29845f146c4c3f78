//! These tests cover `--inventory` and `--var-file`.

mod ansible;
mod components;
mod refusals;
mod var_files;
mod variables;

use serde_json::Value;

use crate::support::Project;

const VERSION: [&str; 2] = ["--set", "kubernetes.version=v1.34.3"];

type Files<'a> = &'a [(&'a str, &'a str)];

fn project(files: Files) -> Project {
    let project = Project::empty();
    for (name, text) in files {
        project.write(name, text);
    }
    project
}

/// Returns the effective spec, and what nodebake printed to stderr.
#[track_caller]
fn spec(project: &Project, args: &[&str]) -> (Value, String) {
    let outcome = project.run(&[&["spec"], args].concat());
    assert_eq!(outcome.code, Some(0), "{outcome}");
    (
        serde_saphyr::from_str(&outcome.stdout).unwrap(),
        outcome.stderr,
    )
}

#[track_caller]
fn assert_says(message: &str, parts: &[&str]) {
    for part in parts {
        assert!(message.contains(part), "no {part:?} in: {message}");
    }
}
