//! The result of a check.

pub use nodebake_core::rootfs::Finding;

/// A check with no findings has passed.
pub type Outcome = Result<Vec<Finding>, NotRun>;

#[derive(Clone, Debug)]
pub enum NotRun {
    /// The check is not for this kind of image.
    Skipped(String),
    /// No file answers this, so a person must.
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
