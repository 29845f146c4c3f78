//! The steps of an image that kubeadm finishes, and those that work on the base itself.

use super::Step;
use crate::templates::Embedded;

pub const STEPS: &[&[Step]] = &[];

pub const LATE_STEPS: &[&[Step]] = &[];

pub const TEMPLATES: &[Embedded] = &[];
