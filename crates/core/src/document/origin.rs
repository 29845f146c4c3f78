//! Where a value was written.

use std::fmt;
use std::sync::Arc;

/// A file and line, or an option such as `--set a=b`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    pub source: Arc<str>,
    pub line: Option<u64>,
}

impl Origin {
    pub fn new(source: impl Into<Arc<str>>, line: Option<u64>) -> Self {
        Self {
            source: source.into(),
            line,
        }
    }

    /// Refuses a `count` above `limit`. `excess` begins the message, as in "there are more hosts".
    pub fn check_limit(&self, count: usize, limit: usize, excess: &str) -> anyhow::Result<()> {
        if count > limit {
            crate::error::refuse!("{self}: {excess} than the limit of {limit}");
        }
        Ok(())
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "{}:{line}", self.source),
            None => f.write_str(&self.source),
        }
    }
}
