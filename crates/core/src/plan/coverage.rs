//! Which steps a run speaks for.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

/// What an earlier run's other steps wrote stays as it is. A step may be one of another release.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Coverage {
    #[default]
    All,
    /// With `--skip-tags` alone.
    AllBut(BTreeSet<String>),
    /// With `--tags`.
    Only(BTreeSet<String>),
}

impl Coverage {
    pub fn covers(&self, step: &str) -> bool {
        match self {
            Self::All => true,
            Self::AllBut(left_out) => !left_out.contains(step),
            Self::Only(chosen) => chosen.contains(step),
        }
    }
}
