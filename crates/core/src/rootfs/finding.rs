//! What a check of an image reports.

use std::fmt::Display;

/// One way in which an image is not as it should be.
#[derive(Debug, PartialEq, Eq, serde::Serialize)]
pub struct Finding {
    pub subject: String,
    pub problem: String,
    /// A unified diff from what a file should hold to what it does hold.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub difference: Vec<String>,
}

impl Finding {
    pub fn new(subject: impl Display, problem: impl Display) -> Self {
        Self {
            subject: subject.to_string(),
            problem: problem.to_string(),
            difference: Vec::new(),
        }
    }
}
