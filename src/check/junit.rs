//! Results as JUnit XML, which CI systems show.

use std::time::Duration;

use nodebake_core::text::printable;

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

pub fn document(suite: &str, class: &str, cases: &[Case]) -> String {
    let mut text = String::new();
    let mut failures = 0;
    let mut errors = 0;
    let mut skipped = 0;
    for case in cases {
        let details = case.details.lines().map(xml).collect::<Vec<_>>().join("\n");
        let output = (!details.is_empty()).then(|| format!("<system-out>{details}</system-out>"));
        let output = output.unwrap_or_default();
        let body = match &case.verdict {
            Verdict::Passed => output,
            Verdict::Skipped(reason) => {
                skipped += 1;
                format!("<skipped message=\"{}\"/>{output}", xml(reason))
            }
            Verdict::Broken(reason) => {
                errors += 1;
                format!("<error message=\"{}\"/>", xml(reason))
            }
            Verdict::Failed { kind, message } => {
                failures += 1;
                format!(
                    "<failure type=\"{kind}\" message=\"{}\">{details}</failure>",
                    xml(message)
                )
            }
        };
        let time = case
            .time
            .map(|time| format!(" time=\"{:.1}\"", time.as_secs_f64()));
        let name = xml(&case.name);
        let time = time.unwrap_or_default();
        text += &format!(
            "    <testcase classname=\"{class}\" name=\"{name}\"{time}>{body}</testcase>\n"
        );
    }
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n  <testsuite name=\"{}\" tests=\"{}\" failures=\"{failures}\" errors=\"{errors}\" skipped=\"{skipped}\">\n{text}  </testsuite>\n</testsuites>\n",
        xml(suite),
        cases.len(),
    )
}

fn xml(text: &str) -> String {
    printable(text)
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}
