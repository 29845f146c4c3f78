//! Whole jobs, from options to outputs. The CLI and the Packer plugin both call these.

mod bake;
mod project;
mod render;
mod selection;
mod summary;

pub use bake::Bake;
pub use project::{Inputs, Issue, Project};
pub use render::Render;
pub use selection::{OneNode, Selection};
pub use summary::Summary;
