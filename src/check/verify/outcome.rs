//! What a check comes to.

pub use nodebake_core::rootfs::Finding;

/// No findings is a pass.
pub type Outcome = Result<Vec<Finding>, NotRun>;

#[derive(Clone, Debug)]
pub enum NotRun {
    /// The check is not for this kind of image.
    Skipped(String),
    /// No file answers it.
    Manual,
    /// It is for this kind, but something could not be read.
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
