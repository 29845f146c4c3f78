//! With `REHEARSAL=true`, a slow test builds its inputs and then stops where its slow work would start.
//!
//! The helpers that boot a machine or sweep over many cases make the stop, so most tests need not know of it.

use std::cell::Cell;
use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;
use std::{env, panic};

use super::{Outcome, Run, lab};

/// The payload that unwinds a test when it stops.
struct Stop;

thread_local! {
    /// What the test on this thread last stopped before.
    static STOPPED_BEFORE: Cell<Option<&'static str>> = const { Cell::new(None) };
}

pub fn is_on() -> bool {
    env::var("REHEARSAL").is_ok_and(|value| value == "true")
}

/// In a rehearsal, ends the test or its present [`part`]. Call it on the test's own thread.
pub fn stop_before(slow_work: &'static str) {
    if is_on() {
        STOPPED_BEFORE.set(Some(slow_work));
        // Unlike `panic!`, this prints nothing.
        panic::resume_unwind(Box::new(Stop));
    }
}

/// Runs one of a test's independent parts. A stop ends only that part, so the next builds its inputs too.
pub fn part(work: impl FnOnce()) {
    if let Err(payload) = panic::catch_unwind(panic::AssertUnwindSafe(work))
        && !payload.is::<Stop>()
    {
        panic::resume_unwind(payload);
    }
}

/// Runs a test, and returns what it stopped before, if it stopped.
pub(super) fn run(test: fn()) -> Option<&'static str> {
    part(test);
    STOPPED_BEFORE.take()
}

/// A base of the lab that takes minutes to make, such as `cloud/base.qcow2`.
///
/// A rehearsal stops before the appliance opens the base, so there the small base stands in for it.
pub fn slow_base(entry: &str) -> PathBuf {
    if is_on() {
        lab::base("qcow2")
    } else {
        lab::path(entry)
    }
}

/// libguestfs names this folder when it finds no appliance in it.
const NO_APPLIANCE: &str = "/nonexistent/a-rehearsal-starts-no-appliance";

/// In a rehearsal, keeps the command from starting the libguestfs appliance, which is slow under emulation.
pub(super) fn withhold_appliance(command: &mut Command) {
    if is_on() {
        command.env("LIBGUESTFS_PATH", NO_APPLIANCE);
    }
}

/// Stops the test if the command got as far as the appliance, by when nodebake has accepted its options.
pub(super) fn stop_at_appliance(command: &Command, outcome: &Outcome) {
    if !outcome.stdout.contains(NO_APPLIANCE) && !outcome.stderr.contains(NO_APPLIANCE) {
        return;
    }
    // A bake plans only after it has read the base, so it has not yet checked the whole spec.
    if command.get_args().next() == Some(OsStr::new("bake")) {
        plan_of(command).succeeds();
    }
    stop_before("the libguestfs appliance");
}

/// `nodebake plan` for every node, with the spec and the steps that a bake's options choose.
fn plan_of(bake: &Command) -> Command {
    let mut plan = Command::new(bake.get_program());
    plan.arg("plan");
    plan.current_dir(bake.get_current_dir().unwrap());
    for (name, value) in bake.get_envs() {
        match value {
            Some(value) => plan.env(name, value),
            None => plan.env_remove(name),
        };
    }
    let mut words = bake.get_args().map(|word| word.to_str().unwrap());
    while let Some(word) = words.next() {
        let option = word.split('=').next().unwrap();
        if ["-f", "--file", "--set", "--tags", "--skip-tags"].contains(&option) {
            plan.arg(word);
            if option == word {
                plan.args(words.next());
            }
        }
    }
    plan
}
