//! The reports of one image, or of several.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::Report;
use crate::check::junit;

pub enum Results {
    /// The report of the image that the user named.
    One(Report),
    /// The reports of `--all`, which name their images even if there is only one.
    All(Vec<ImageReport>),
}

pub struct ImageReport {
    path: PathBuf,
    report: Report,
}

impl Results {
    pub fn all(images: impl IntoIterator<Item = (PathBuf, Report)>) -> Self {
        let images = images.into_iter();
        Self::All(
            images
                .map(|(path, report)| ImageReport { path, report })
                .collect(),
        )
    }

    pub fn passed(&self) -> bool {
        match self {
            Self::One(report) => report.passed(),
            Self::All(images) => images.iter().all(|image| image.report.passed()),
        }
    }

    pub fn to_json(&self) -> Value {
        match self {
            Self::One(report) => {
                json!({"version": 1, "passed": self.passed(), "checks": report.checks()})
            }
            Self::All(images) => {
                let describe = |ImageReport { path, report }: &ImageReport| json!({"path": path, "passed": report.passed(), "checks": report.checks()});
                let images: Vec<_> = images.iter().map(describe).collect();
                json!({"version": 1, "passed": self.passed(), "images": images})
            }
        }
    }

    /// Returns the report as text. With `--all`, it shows only the checks that failed or could not run.
    pub fn to_text(&self) -> String {
        let images = match self {
            Self::One(report) => return report.to_text(true),
            Self::All(images) => images,
        };
        let sections = images.iter().map(|ImageReport { path, report }| {
            format!("== {}\n{}", path.display(), report.to_text(false))
        });
        let sections: String = sections.collect();
        let passed = images.iter().filter(|image| image.report.passed()).count();
        format!("{sections}images: {passed} of {} passed\n", images.len())
    }

    pub fn to_junit(&self, suite: &str) -> anyhow::Result<String> {
        let mut cases = Vec::new();
        match self {
            Self::One(report) => cases.extend(report.cases("")),
            Self::All(images) => {
                for ImageReport { path, report } in images {
                    cases.extend(report.cases(&format!("{}: ", path.display())));
                }
            }
        }
        junit::document(suite, "nodebake.verify", &cases)
    }
}
