//! Results as JUnit XML, which CI systems show.

use std::time::Duration;

use anyhow::Result;
use nodebake_core::text::printable;
use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

pub struct Case {
    pub name: String,
    pub verdict: Verdict,
    pub details: String,
    pub time: Option<Duration>,
}

pub enum Verdict {
    Passed,
    /// The check does not apply, for this reason.
    Skipped(String),
    /// The check could not run, for this reason.
    Broken(String),
    Failed {
        kind: &'static str,
        message: String,
    },
}

pub fn document(name: &str, class: &str, cases: &[Case]) -> Result<String> {
    let mut suite = TestSuite::new(printable(name));
    suite.add_test_cases(cases.iter().map(|case| test_case(class, case)));
    let mut report = Report::unnamed();
    report.add_test_suite(suite);
    Ok(report.to_string()?)
}

fn test_case(class: &str, case: &Case) -> TestCase {
    let status = match &case.verdict {
        Verdict::Passed => TestCaseStatus::success(),
        Verdict::Skipped(_) => TestCaseStatus::skipped(),
        Verdict::Broken(_) => TestCaseStatus::non_success(NonSuccessKind::Error),
        Verdict::Failed { .. } => TestCaseStatus::non_success(NonSuccessKind::Failure),
    };
    let mut written = TestCase::new(printable(&case.name), status);
    written.set_classname(class);
    written.time = case.time;
    let details = case
        .details
        .lines()
        .map(printable)
        .collect::<Vec<_>>()
        .join("\n");
    match &case.verdict {
        Verdict::Passed => {}
        Verdict::Skipped(reason) | Verdict::Broken(reason) => {
            written.status.set_message(printable(reason));
        }
        Verdict::Failed { kind, message } => {
            let status = written.status.set_type(*kind);
            status
                .set_message(printable(message))
                .set_description(&details);
        }
    }
    if !details.is_empty() && matches!(case.verdict, Verdict::Passed | Verdict::Skipped(_)) {
        written.set_system_out(details);
    }
    written
}
