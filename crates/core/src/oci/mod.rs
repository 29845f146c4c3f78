//! Container images: their names, their documents, and the archives that hold them.

mod archive;
mod documents;
mod name;

pub use archive::Archive;
pub use documents::{Descriptor, Document, MAX_DOCUMENT, Platform};
pub use name::{ImageName, normalize};
