//! Each case is a tree before, a Plan, and the tree after or the refusal.

mod accounts;
mod cleaning;
mod mounting;
mod paths;
mod space;
mod walk;

use super::fixture::{listing, plan, strings, tree};
use super::{Changes, Directory, apply};
use crate::error::exit_status;
use crate::plan::{Action, Plan};
use crate::report::Recorder;

fn apply_all(root: &mut Directory, plan: &Plan) -> anyhow::Result<Changes> {
    let actions: Vec<_> = plan.actions().collect();
    apply(root, plan, &actions, &Recorder::default())
}

/// Asserts that `actions` turn the tree `before` into `after`, and that a second bake changes nothing.
#[track_caller]
fn gives(before: &[&str], actions: Vec<Action>, after: &[&str]) {
    let (_dir, mut root) = tree(before);
    let plan = plan(actions);
    let mut after = strings(after);
    after.sort();
    for round in ["first bake", "second bake"] {
        apply_all(&mut root, &plan).unwrap();
        assert_eq!(listing(&root), after, "{round}");
    }
}

#[track_caller]
fn refuses(before: &[&str], actions: Vec<Action>, words: &str) {
    let (_dir, mut root) = tree(before);
    let untouched = listing(&root);
    let error = apply_all(&mut root, &plan(actions)).unwrap_err();
    assert!(error.to_string().contains(words), "{error:#}");
    assert_eq!(exit_status(&error), 2);
    assert_eq!(listing(&root), untouched);
}
