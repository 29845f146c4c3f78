//! `nodebake.lock`: the version of each dependency, and the digest of each download. A bundle's
//! index has the same format.

mod migration;
mod pins;
#[cfg(test)]
mod tests;
mod versions;

pub use pins::{FILE, Pins};
pub use versions::versions_in_use;
