//! Caches that lie beside the downloads and save work. Any entry may be removed at any time.

mod digests;
mod prepared;

pub use digests::{DigestCache, RunDigests};
pub use prepared::PreparedCache;

/// The cache's one folder, whose name changes with its layout.
pub const LAYOUT: &str = "v1";
