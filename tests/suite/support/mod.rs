//! Helpers that all tests share.

pub mod lab;
mod need;
mod network;
mod process;
mod project;
pub mod rehearsal;
pub mod runner;
mod tier;

pub use need::Need;
pub use network::{Namespace, offline};
pub use process::{Outcome, Run};
pub use project::{Project, repository};
pub use tier::Tier;
