//! The definition of a named check.

use nodebake_core::platform::keywords;

use super::outcome::Outcome;
use super::survey::Survey;

keywords! { Severity { Error = "error", Warning = "warning" } }

pub struct Check {
    pub name: &'static str,
    pub severity: Severity,
    /// What is true when the check passes.
    pub summary: &'static str,
    pub remedy: &'static str,
    pub(super) run: fn(&Survey) -> Outcome,
}

impl Check {
    pub(super) fn run(&self, survey: &Survey) -> Outcome {
        (self.run)(survey)
    }
}
