//! The engine that writes ext4 through libext2fs.

use std::sync::Arc;

use anyhow::Result;

use super::engine::Engine;
use super::image::Image;
use crate::error::refuse;
use crate::plan::Plan;
use crate::report::Reporter;

pub fn open(_image: &Arc<Image>, name: &str, _report: &dyn Reporter) -> Result<Box<dyn Engine>> {
    refuse!("{name}: this build has no direct engine; use --engine guestfs")
}

/// Whether this engine could have written `plans` into `image`, which is not changed.
pub fn would_do(_image: &Arc<Image>, _plans: &[Plan]) -> bool {
    false
}
