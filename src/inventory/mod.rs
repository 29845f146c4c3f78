//! Reads Ansible inventories.

use std::path::Path;

use anyhow::Result;

use crate::document::{self, Tree};
use crate::report::Reporter;

/// The inventory as a layer of the spec.
pub fn read(path: &Path, _report: &dyn Reporter) -> Result<Tree> {
    document::read(path)
}
