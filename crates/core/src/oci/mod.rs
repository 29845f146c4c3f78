//! Container images: their names, their documents, and the archives that hold them.

mod archive;
mod documents;
mod layer;
mod name;
mod writer;

pub use archive::Archive;
pub use documents::{Descriptor, Document, MAX_DOCUMENT, Platform};
pub use layer::{Layer, LayerWriter};
pub use name::{ImageName, normalize};
pub use writer::{ArchiveWriter, Build};
