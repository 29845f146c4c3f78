//! What a check comes to.

use std::fmt::Display;

/// No findings is a pass.
pub type Outcome = Result<Vec<Finding>, NotRun>;

#[derive(Debug, serde::Serialize)]
pub struct Finding {
    pub subject: String,
    pub problem: String,
}

#[derive(Clone, Debug)]
pub enum NotRun {
    /// The check is not for this kind of image.
    Skipped(String),
    /// It is, but something could not be read.
    Broken(String),
}

impl Finding {
    pub fn new(subject: impl Display, problem: impl Display) -> Self {
        Self {
            subject: subject.to_string(),
            problem: problem.to_string(),
        }
    }
}

impl NotRun {
    pub fn skip(reason: &str) -> Self {
        Self::Skipped(reason.to_owned())
    }
}

impl From<anyhow::Error> for NotRun {
    fn from(error: anyhow::Error) -> Self {
        Self::Broken(format!("{error:#}"))
    }
}
