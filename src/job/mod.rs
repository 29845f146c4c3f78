//! Whole jobs, from options to outputs. The CLI and the Packer plugin both call these.

mod bake;
mod base;
mod bundle;
mod diff;
mod export;
mod fetch;
mod planning;
mod project;
pub mod provenance;
mod remembering;
mod render;
mod revision;
mod selection;
mod sites;
mod summary;
#[cfg(test)]
mod tests;
mod update;
mod verify;

pub use bake::Bake;
pub use base::BaseChoice;
pub use diff::Diff;
pub use export::Export;
pub use fetch::Fetch;
pub use planning::{BaseFiles, Loaded};
pub use project::{Inputs, Project};
pub use render::Render;
pub use selection::{Selection, image_in};
pub use sites::{Each, Site, Sites};
pub use summary::Summary;
pub use update::Update;
pub use verify::Verification;
