//! The reports of one image, or of several.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::Report;
use crate::check::junit;

pub struct Results {
    pub all: Vec<(PathBuf, Report)>,
    /// As with `--all`, even if there is one.
    pub are_several: bool,
}

impl Results {
    pub fn passed(&self) -> bool {
        self.all.iter().all(|it| it.1.passed())
    }

    fn only(&self) -> Option<&Report> {
        self.all
            .first()
            .filter(|_| !self.are_several)
            .map(|it| &it.1)
    }

    pub fn to_json(&self) -> Value {
        let images = self
            .all
            .iter()
            .map(|(path, it)| json!({"path": path, "passed": it.passed(), "checks": it.checks()}));
        match self.only() {
            Some(report) => {
                json!({"version": 1, "passed": self.passed(), "checks": report.checks()})
            }
            None => {
                json!({"version": 1, "passed": self.passed(), "images": Vec::from_iter(images)})
            }
        }
    }

    /// Of several images, only what needs a look is shown.
    pub fn to_text(&self) -> String {
        if let Some(report) = self.only() {
            return report.to_text(true);
        }
        let each = self
            .all
            .iter()
            .map(|(path, it)| format!("== {}\n{}", path.display(), it.to_text(false)));
        let passed = self.all.iter().filter(|it| it.1.passed()).count();
        format!(
            "{}images: {passed} of {} passed\n",
            String::from_iter(each),
            self.all.len()
        )
    }

    pub fn to_junit(&self, suite: &str) -> String {
        let prefix = |path: &PathBuf| {
            if self.are_several {
                format!("{}: ", path.display())
            } else {
                String::new()
            }
        };
        let cases = self
            .all
            .iter()
            .flat_map(|(path, it)| it.cases(&prefix(path)));
        junit::document(suite, "nodebake.verify", &Vec::from_iter(cases))
    }
}
