//! The CIS Kubernetes Benchmark, as far as an image's files can answer it without a boot.

mod control;
mod controls;
mod demand;
mod file_demand;
mod files;
mod named;
mod pods;

pub use control::Control;
pub use controls::CONTROLS;
pub use named::CHECKS;
