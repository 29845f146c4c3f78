//! What `verify` found, as text, JSON and JUnit.

use std::fmt::Write;

use console::style;
use serde::Serialize;
use serde_json::{Value, json};

use super::checks::{Check, Finding, NotRun, Outcome, Severity};
use crate::platform::keywords;

keywords! { Status { Passed = "passed", Failed = "failed", Skipped = "skipped", Broken = "broken" } }

#[derive(Default)]
pub struct Report {
    rows: Vec<Row>,
    /// Whether a warning fails the image too.
    pub strict: bool,
}

#[derive(Serialize)]
struct Row {
    name: &'static str,
    severity: Severity,
    status: Status,
    /// Why the check was skipped, or could not run.
    reason: Option<String>,
    remedy: &'static str,
    findings: Vec<Finding>,
}

impl FromIterator<(&'static Check, Outcome)> for Report {
    fn from_iter<I: IntoIterator<Item = (&'static Check, Outcome)>>(outcomes: I) -> Self {
        let row = |(check, outcome): (&Check, Outcome)| {
            let (status, reason, findings) = match outcome {
                Ok(findings) if findings.is_empty() => (Status::Passed, None, findings),
                Ok(findings) => (Status::Failed, None, findings),
                Err(NotRun::Skipped(reason)) => (Status::Skipped, Some(reason), Vec::new()),
                Err(NotRun::Broken(reason)) => (Status::Broken, Some(reason), Vec::new()),
            };
            Row {
                name: check.name,
                severity: check.severity,
                status,
                reason,
                remedy: check.remedy,
                findings,
            }
        };
        Self {
            rows: outcomes.into_iter().map(row).collect(),
            strict: false,
        }
    }
}

impl Row {
    fn details(&self) -> impl Iterator<Item = String> {
        // An image chooses its own file names, and must not get to drive the terminal with them.
        let lines = self
            .findings
            .iter()
            .map(|finding| format!("{}: {}", finding.subject, finding.problem));
        let remedy = (self.status == Status::Failed).then(|| format!("remedy: {}", self.remedy));
        lines.chain(remedy).map(|line| printable(&line))
    }
}

impl Report {
    fn is_fault(&self, row: &Row) -> bool {
        matches!(row.status, Status::Failed | Status::Broken)
            && (self.strict || row.severity == Severity::Error)
    }

    /// A check that could not run has not passed.
    pub fn passed(&self) -> bool {
        !self.rows.iter().any(|row| self.is_fault(row))
    }

    fn count(&self, status: Status) -> usize {
        self.rows.iter().filter(|row| row.status == status).count()
    }

    pub fn to_json(&self) -> Value {
        json!({"version": 1, "passed": self.passed(), "checks": self.rows})
    }

    pub fn to_text(&self) -> String {
        let mut text = String::new();
        for row in &self.rows {
            let label = match row.status {
                Status::Passed => style("ok  ").green(),
                Status::Skipped => style("skip").dim(),
                _ if self.is_fault(row) => style("FAIL").red(),
                _ => style("warn").yellow(),
            };
            let broken = if row.status == Status::Broken {
                "could not run: "
            } else {
                ""
            };
            let reason = row
                .reason
                .as_ref()
                .map(|reason| format!(": {broken}{}", printable(reason)))
                .unwrap_or_default();
            let _ = writeln!(text, "{label} {}{reason}", row.name);
            row.details()
                .for_each(|line| text += &format!("       {line}\n"));
        }
        let [passed, failed, broken, skipped] = [
            Status::Passed,
            Status::Failed,
            Status::Broken,
            Status::Skipped,
        ]
        .map(|status| self.count(status));
        text + &format!(
            "checks: {passed} ok, {failed} with findings, {broken} unable to run, {skipped} skipped\n"
        )
    }

    pub fn to_junit(&self, suite: &str) -> String {
        let mut cases = String::new();
        let (mut failures, mut errors) = (0, 0);
        for row in &self.rows {
            let reason = xml(row.reason.as_deref().unwrap_or_default());
            let details = row
                .details()
                .map(|line| xml(&line))
                .collect::<Vec<_>>()
                .join("\n");
            let body = match row.status {
                Status::Passed => String::new(),
                Status::Skipped => format!("<skipped message=\"{reason}\"/>"),
                _ if !self.is_fault(row) => format!("<system-out>{reason}{details}</system-out>"),
                Status::Failed => {
                    failures += 1;
                    format!(
                        "<failure type=\"{}\" message=\"{}\">{details}</failure>",
                        row.severity,
                        xml(row.remedy)
                    )
                }
                Status::Broken => {
                    errors += 1;
                    format!("<error message=\"{reason}\"/>")
                }
            };
            let _ = writeln!(
                cases,
                "    <testcase classname=\"nodebake.verify\" name=\"{}\">{body}</testcase>",
                row.name
            );
        }
        format!(
            "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n  <testsuite name=\"{}\" tests=\"{}\" failures=\"{failures}\" errors=\"{errors}\" skipped=\"{}\">\n{cases}  </testsuite>\n</testsuites>\n",
            xml(suite),
            self.rows.len(),
            self.count(Status::Skipped),
        )
    }
}

fn printable(text: &str) -> String {
    text.replace(
        |c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}'),
        "\u{fffd}",
    )
}

fn xml(text: &str) -> String {
    printable(text)
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}
