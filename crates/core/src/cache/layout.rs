//! Where the caches lie.

/// The cache's one folder, whose name changes with its layout.
pub const LAYOUT: &str = "v1";
