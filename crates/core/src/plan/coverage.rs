//! Which steps a run includes.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

/// The steps that a run includes. What the other steps wrote in an earlier run stays as it is. A
/// name may be that of a step of another release.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Coverage {
    #[default]
    All,
    /// The run had `--skip-tags` and no `--tags`.
    AllBut(BTreeSet<String>),
    /// The run had `--tags`.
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
