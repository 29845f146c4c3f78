//! The modules inside a Go program, which Go's linker lists in its build info.
//!
//! Only a program's headers and that list are read, so the work does not grow with the program.

mod build_info;
mod executable;
mod main_version;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use build_info::{BuildInfo, Module};

/// The Go programs that a search of an image found.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FoundPrograms {
    pub by_path: BTreeMap<String, BuildInfo>,
    /// Why the search did not finish.
    pub gap: Option<String>,
}
