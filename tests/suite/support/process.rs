//! Running a program to its end.

use std::fmt;
use std::process::Command;

use super::rehearsal;

/// What a program printed, and how it ended.
#[derive(Debug)]
pub struct Outcome {
    /// The exit status, or `None` if a signal ended the program.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "exit {:?}\n{}{}", self.code, self.stdout, self.stderr)
    }
}

pub trait Run {
    fn outcome(&mut self) -> Outcome;

    /// Asserts exit status 0, and returns stdout.
    #[track_caller]
    fn succeeds(&mut self) -> String;
}

impl Run for Command {
    fn outcome(&mut self) -> Outcome {
        rehearsal::withhold_appliance(self);
        let output = self
            .output()
            .unwrap_or_else(|e| panic!("cannot run {self:?}: {e}"));
        let outcome = Outcome {
            code: output.status.code(),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        };
        rehearsal::stop_at_appliance(self, &outcome);
        outcome
    }

    fn succeeds(&mut self) -> String {
        let outcome = self.outcome();
        assert!(outcome.code == Some(0), "{self:?}: {outcome}");
        outcome.stdout
    }
}
