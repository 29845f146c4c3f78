//! Caches that are kept beside the downloads, and that only save work. Any entry may be removed at any time.

mod digests;
mod layout;
mod prepared;

pub use digests::{DigestCache, RunDigests};
pub use layout::LAYOUT;
pub use prepared::PreparedCache;
