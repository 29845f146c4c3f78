//! The result of a check.

pub use nodebake_core::rootfs::Finding;

/// The findings of a check, or why it did not run. A check with no findings has passed.
pub type Outcome = Result<Vec<Finding>, NotRun>;

#[derive(Clone, Debug)]
pub enum NotRun {
    /// The check is not for this kind of image.
    Skipped(String),
    /// The image's files cannot decide the check, so a person must review it.
    Manual,
    /// The check is for this kind of image, but something could not be read.
    Broken(String),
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
