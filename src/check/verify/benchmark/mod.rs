//! The CIS Kubernetes Benchmark, as far as a cold image's files answer it.

mod control;
mod controls;
mod demand;
mod files;
mod pods;

pub use control::Control;
pub use controls::CONTROLS;
pub use files::{mode_fault, owner_fault};
