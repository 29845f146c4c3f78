//! These tests cover many clusters in one repository: layers, `--each`, secrets from elsewhere, review and diagnosis.

mod each;
mod images;
mod layers;
mod options;
mod review;
mod sealed;
mod secrets;

use std::process::Command;

use crate::bake::sh;
use crate::support::{Project, repository};

pub const COMMIT: &str =
    "git init -q; git add -A; git -c user.name=test -c user.email=test@example.org commit -qm all";

/// Returns a `nodebake` command with space-separated arguments, in which a tab stands for a space.
fn nodebake(project: &Project, words: &str) -> Command {
    let words: Vec<_> = words
        .split(' ')
        .map(|word| word.replace('\t', " "))
        .collect();
    project.command(&words.iter().map(String::as_str).collect::<Vec<_>>())
}

/// Asserts exit status 2, and that stderr has these parts.
#[track_caller]
fn refused(project: &Project, words: &str, parts: &[&str]) {
    let outcome = crate::support::Run::outcome(&mut nodebake(project, words));
    assert_eq!(outcome.code, Some(2), "{words}: {outcome}");
    crate::cli::assert_has(&outcome.stderr, parts);
}

/// Returns `examples/sites` grown to 30 sites, and the arguments that name them all.
fn thirty_sites() -> (Project, String) {
    let project = Project::empty();
    sh(
        &project,
        &format!("cp -r {}/. .", repository("examples/sites").display()),
    );
    for number in 4..=30 {
        let text = project
            .read("sites/north.yaml")
            .replace("north", &format!("site{number}"));
        project.write(
            &format!("sites/site{number}.yaml"),
            text.replace("10.1.", &format!("10.{number}.")),
        );
    }
    let specs = sh(&project, "echo -n sites/*.yaml");
    (project, format!("--each {specs}"))
}
