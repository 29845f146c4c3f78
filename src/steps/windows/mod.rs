//! The steps of a Windows worker.

use super::Step;
use crate::templates::Embedded;

pub const STEPS: &[&[Step]] = &[];

pub const TEMPLATES: &[Embedded] = &[];
