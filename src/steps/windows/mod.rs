//! The steps of a Windows worker.

use anyhow::Result;

use super::{Builder, Context, Step};
use crate::templates::Embedded;

pub const STEPS: &[&[Step]] = &[];

pub const LATE_STEPS: &[&[Step]] = &[];

pub const TEMPLATES: &[Embedded] = &[];

/// Checks what no tag may turn off.
pub fn finish(_cx: &Context, _out: &mut Builder) -> Result<()> {
    Ok(())
}
