//! What is kept beside the downloads to spare work. Any of it may be removed at any time.

mod digests;
mod prepared;

pub use digests::{DigestCache, Remembered};
pub use prepared::PreparedCache;

/// The cache's one folder, whose name changes with its layout.
pub const LAYOUT: &str = "v1";
