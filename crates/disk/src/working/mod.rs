//! The disk that engines work on: a base, which is only read, with copy-on-write layers over it.
//!
//! Engines see only bytes. Disk formats, the base itself, and what the nodes of a fleet share are
//! dealt with on this side, and so in the same way for every engine.

mod disk;
mod layer;
#[cfg(test)]
mod tests;
mod view;
mod writing;

pub use disk::WorkingDisk;
pub use layer::{CLUSTER_BYTES, Layer, pieces};
pub use view::{ClusterEncoding, View};
