//! The stages that all jobs share: load, plan and resolve.
//!
//! [`Loaded::plan`] is the one way to plan, and its [`Sources`] say what it may draw on. A job that
//! writes nodes calls [`Loaded::issue`] before it, and [`Loaded::seal`] after it.

mod checks;
mod issuing;
mod loaded;
mod notices;
mod plan;
mod scripts;
mod sources;

pub use loaded::Loaded;
pub use sources::{BaseFiles, DownloadSource, PackageSource, Sources};
