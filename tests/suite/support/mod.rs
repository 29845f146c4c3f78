//! Helpers that all tests share.

pub mod lab;
mod network;
mod process;
mod project;
mod require;

pub use network::{Namespace, offline};
pub use process::{Outcome, Run};
pub use project::{Project, repository};
pub use require::{has_lab, has_root, has_tools};
