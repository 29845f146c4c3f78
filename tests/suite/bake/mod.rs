//! These tests run `bake` with the libguestfs engine. e2fsprogs, sfdisk and qemu-img check the
//! images.
//!
//! Each launch of the appliance is slow, so a test checks many things about one bake.

mod faults;
mod fleet;
mod formats;
mod prepared;
mod refusals;
mod single;
mod slow;
pub mod small;

use std::process::Command;

use crate::support::Need::{self, All, Tool};
use crate::support::{Project, Run};

/// The tools that a bake with libguestfs needs, and those that check its images.
const NEEDS: Need = All(&[
    Tool("guestfish"),
    Tool("qemu-img"),
    Tool("sfdisk"),
    Tool("mke2fs"),
    Tool("debugfs"),
    Tool("e2fsck"),
]);

/// A project with this YAML after the spec's first lines.
fn project(rest: &str) -> Project {
    Project::new(&format!(
        "apiVersion: nodebake/v1\nkubernetes: {{version: v1.34.3}}\ncluster: {{endpoint: \"api.example.org:6443\"}}\n{rest}"
    ))
}

/// Returns `nodebake bake` with space-separated arguments. It bakes no programs or images.
fn bake(project: &Project, arguments: &str) -> Command {
    let mut command = project.command(&["bake", "--no-provenance", "--skip-tags", "artifacts"]);
    command.args(arguments.split(' '));
    command
}

/// Runs a script in the project, and returns what it prints.
#[track_caller]
pub fn sh(project: &Project, script: &str) -> String {
    let mut command = Command::new("bash");
    command
        .args(["-euo", "pipefail", "-c", script])
        .current_dir(project.root())
        .succeeds()
}

/// Asserts the exit status, that stderr has `words`, and that nothing new is left but the state and the cache.
#[track_caller]
fn fails(project: &Project, command: &mut Command, code: i32, words: &str) {
    let files = || {
        sh(
            project,
            "find . \\( -path ./.nodebake -o -path ./.cache \\) -prune -o ! -name nodebake-ca.txt -print | sort",
        )
    };
    let before = files();
    let outcome = command.outcome();
    assert!(
        outcome.code == Some(code) && outcome.stderr.contains(words),
        "{command:?}: {outcome}"
    );
    assert_eq!(files(), before);
}
