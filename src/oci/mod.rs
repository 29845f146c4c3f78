//! Container images: their names, and the archives that hold them.

mod archive;
mod reference;

pub use archive::{Archive, ContainerImage};
pub use reference::normalize;
