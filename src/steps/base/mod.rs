//! The steps that turn a stock base into a node's, in either mode: its runtime, the user's packages
//! and scripts, and sysprep.

mod customize;
mod programs;
mod runtime;
mod sysprep;

pub(super) use programs::{install_program, program_path};

use super::Step;

pub const STEPS: &[&[Step]] = &[runtime::STEPS];

pub const LAST_STEPS: &[&[Step]] = &[customize::STEPS, sysprep::STEPS];
