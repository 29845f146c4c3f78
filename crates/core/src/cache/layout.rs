//! The version of the cache's layout.

/// The cache's one folder, whose name changes with its layout.
pub const LAYOUT: &str = "v1";
