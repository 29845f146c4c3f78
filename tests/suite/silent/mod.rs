//! These tests cover ordinary specs that could fail silently: a component exits, a setting has no effect, or a secret leaks.

pub mod addons;
pub mod charts;
mod containerd;
mod helm;
mod identity;
mod overrides;
mod secrets;
mod values;
mod voice;

use crate::cli::assert_has;
use crate::support::{Outcome, Project};

pub const RENDER: [&str; 6] = [
    "render",
    "--all",
    "--skip-tags=artifacts",
    "--force",
    "-o",
    "out",
];

/// Makes a project with the nodes `cp1` and `w1`. `more` has further keys of the spec, and starts on line 6.
pub fn project(version: &str, more: &str) -> Project {
    Project::new(&spec(version, more))
}

fn spec(version: &str, more: &str) -> String {
    format!(
        "apiVersion: nodebake/v1
kubernetes: {{version: {version}}}
nodes:
  cp1: {{roles: [control-plane], address: 10.77.0.11}}
  w1: {{address: 10.77.0.21}}
{more}
"
    )
}

pub fn render(project: &Project) -> Outcome {
    project.run(&RENDER)
}

/// Makes a project for Kubernetes 1.34, and asserts that it renders with no warning.
#[track_caller]
pub fn rendered(more: &str) -> Project {
    let project = project("v1.34.3", more);
    project.ok(&[&RENDER[..], &["--strict"]].concat());
    project
}

/// Asserts that each spec is refused. A row has the version, further keys of the spec, and words of the refusal.
#[track_caller]
pub fn assert_refused(rows: &[(&str, &str, &str)]) {
    for (version, more, words) in rows {
        let project = project(version, more);
        let outcome = render(&project);
        assert_eq!(outcome.code, Some(2), "{more}: {outcome}");
        assert_has(&outcome.stderr, &["error: nodebake.yaml:", words]);
        assert!(!project.path("out").exists() && !project.path(".nodebake").exists());
    }
}

/// Asserts that each spec gives exactly one warning, however many nodes it is about. The rows are as in [`assert_refused`].
#[track_caller]
pub fn assert_warned(rows: &[(&str, &str, &str)]) {
    for (version, more, words) in rows {
        let outcome = render(&project(version, more));
        assert_eq!(outcome.code, Some(0), "{more}: {outcome}");
        assert_has(&outcome.stderr, &["warning: nodebake.yaml:", words]);
        assert_eq!(outcome.stderr.matches("warning: ").count(), 1, "{outcome}");
    }
}
