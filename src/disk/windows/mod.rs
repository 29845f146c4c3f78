//! Windows bases, through libguestfs.

use anyhow::Result;

use super::engine::Engine;
use super::guestfs::{Appliance, Volume};
use crate::error::refuse;
use crate::report::Reporter;

/// For a disk with NTFS or BitLocker among its `volumes` and no Linux root. Nothing is mounted.
pub fn open(
    _appliance: Appliance,
    _volumes: &[Volume],
    name: &str,
    _report: &dyn Reporter,
) -> Result<Box<dyn Engine>> {
    refuse!("{name} is a Windows disk, which this build cannot bake")
}

/// One way in which an image is not as its Plan says.
#[derive(Debug, PartialEq, Eq)]
pub struct Difference {
    pub subject: String,
    pub problem: String,
}
