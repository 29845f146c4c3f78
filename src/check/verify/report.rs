//! What `verify` found, as text, JSON and JUnit.

use std::fmt::Write;

use console::style;
use nodebake_core::platform::keywords;
use nodebake_core::text::printable;
use serde::Serialize;
use serde_json::{Value, json};

use super::benchmark::Control;
use super::check::{Check, Severity};
use super::outcome::{Finding, NotRun, Outcome};
use crate::check::junit::{Case, Verdict};

keywords! {
    Status {
        Passed = "passed",
        /// The check found nothing, but could not compare everything.
        Incomplete = "incomplete",
        Failed = "failed",
        Skipped = "skipped",
        Broken = "broken",
        /// The image's files cannot decide the check, so a person must review it.
        Manual = "manual",
    }
}

#[derive(Default)]
pub struct Report {
    rows: Vec<Row>,
    /// Whether a warning fails the image too.
    pub strict: bool,
}

/// The description of a check, or of a profile's control.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Heading {
    pub name: &'static str,
    pub severity: Severity,
    /// What is true when the check passes.
    pub summary: &'static str,
    pub remedy: &'static str,
    /// Whether a person must review the findings. This is `None` for a named check.
    #[serde(skip_serializing_if = "Option::is_none")]
    needs_person: Option<bool>,
}

impl From<&Check> for Heading {
    fn from(
        &Check {
            name,
            severity,
            summary,
            remedy,
            ..
        }: &Check,
    ) -> Self {
        Self {
            name,
            severity,
            summary,
            remedy,
            needs_person: None,
        }
    }
}

impl From<&Control> for Heading {
    fn from(control: &Control) -> Self {
        Self {
            name: control.number,
            severity: control.severity(),
            summary: control.summary,
            remedy: control.remedy(),
            needs_person: Some(!control.is_automated),
        }
    }
}

impl Heading {
    /// Returns the title in reports. A control's summary follows its number, which says nothing by itself.
    fn title(&self) -> String {
        match self.needs_person {
            None => self.name.into(),
            Some(false) => format!("{} {}", self.name, self.summary),
            Some(true) => format!("{} {} (needs manual review)", self.name, self.summary),
        }
    }
}

#[derive(Serialize, derive_more::Deref)]
#[serde(rename_all = "camelCase")]
struct Row {
    #[serde(flatten)]
    #[deref]
    heading: Heading,
    status: Status,
    /// Why the check was skipped, or could not run.
    reason: Option<String>,
    findings: Vec<Finding>,
    not_compared: Vec<Finding>,
}

impl Row {
    fn details(&self) -> impl Iterator<Item = String> {
        // File names come from the image, so their control characters must not reach the terminal.
        let lines = self.findings.iter().flat_map(|finding| {
            [format!("{}: {}", finding.subject, finding.problem)]
                .into_iter()
                .chain(finding.difference.iter().map(|line| format!("  {line}")))
        });
        let remedy = (self.status == Status::Failed).then(|| format!("remedy: {}", self.remedy));
        let gaps = (self.not_compared.iter())
            .map(|gap| format!("not compared: {}: {}", gap.subject, gap.problem));
        lines.chain(remedy).chain(gaps).map(|line| printable(&line))
    }
}

impl Report {
    pub(super) fn add(&mut self, heading: Heading, outcome: Outcome) {
        self.add_with_not_compared(heading, outcome, Vec::new());
    }

    pub(super) fn add_with_not_compared(
        &mut self,
        heading: Heading,
        outcome: Outcome,
        not_compared: Vec<Finding>,
    ) {
        let (status, reason, findings) = match outcome {
            Ok(findings) if !findings.is_empty() => (Status::Failed, None, findings),
            Ok(findings) if not_compared.is_empty() => (Status::Passed, None, findings),
            Ok(findings) => {
                let reason = format!("{} not compared", not_compared.len());
                (Status::Incomplete, Some(reason), findings)
            }
            Err(NotRun::Skipped(reason)) => (Status::Skipped, Some(reason), Vec::new()),
            Err(NotRun::Manual) => (Status::Manual, None, Vec::new()),
            Err(NotRun::Broken(reason)) => (Status::Broken, Some(reason), Vec::new()),
        };
        self.rows.push(Row {
            heading,
            status,
            reason,
            findings,
            not_compared,
        });
    }

    fn is_fault(&self, row: &Row) -> bool {
        matches!(row.status, Status::Failed | Status::Broken)
            && (self.strict || row.severity == Severity::Error)
    }

    /// Whether the image passed. A check that could not run counts like one that failed.
    pub fn passed(&self) -> bool {
        !self.rows.iter().any(|row| self.is_fault(row))
    }

    fn count(&self, status: Status) -> usize {
        self.rows.iter().filter(|row| row.status == status).count()
    }

    pub(super) fn checks(&self) -> Value {
        json!(self.rows)
    }

    pub(super) fn to_text(&self, is_whole: bool) -> String {
        let mut text = String::new();
        for row in self
            .rows
            .iter()
            .filter(|row| is_whole || matches!(row.status, Status::Failed | Status::Broken))
        {
            let label = match row.status {
                Status::Passed => style("ok  ").green(),
                Status::Incomplete => style("part").yellow(),
                Status::Skipped => style("skip").dim(),
                Status::Manual => style("ask ").cyan(),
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
            let _ = writeln!(text, "{label} {}{reason}", row.title());
            row.details()
                .for_each(|line| text += &format!("       {line}\n"));
        }
        let [passed, incomplete, failed, broken, skipped] = [
            Status::Passed,
            Status::Incomplete,
            Status::Failed,
            Status::Broken,
            Status::Skipped,
        ]
        .map(|status| self.count(status));
        let manual = Some(self.count(Status::Manual)).filter(|count| *count > 0);
        let manual = manual
            .map(|count| format!(", {count} for manual review"))
            .unwrap_or_default();
        text + &format!(
            "checks: {passed} ok, {failed} with findings, {broken} unable to run, {skipped} skipped, {incomplete} incomplete{manual}\n"
        )
    }

    pub(super) fn cases(&self, prefix: &str) -> Vec<Case> {
        let case = |row: &Row| {
            let reason = row.reason.clone().unwrap_or_default();
            let lines: Vec<_> = row.details().map(|line| printable(&line)).collect();
            let mut details = lines.join("\n");
            let verdict = match row.status {
                Status::Passed => Verdict::Passed,
                Status::Skipped | Status::Incomplete => Verdict::Skipped(reason),
                Status::Manual => Verdict::Skipped("needs manual review".into()),
                _ if !self.is_fault(row) => {
                    details.insert_str(0, &reason);
                    Verdict::Passed
                }
                Status::Failed => Verdict::Failed {
                    kind: row.severity.word(),
                    message: row.remedy.into(),
                },
                Status::Broken => Verdict::Broken(reason),
            };
            Case {
                name: format!("{prefix}{}", row.title()),
                verdict,
                details,
                time: None,
            }
        };
        self.rows.iter().map(case).collect()
    }
}
