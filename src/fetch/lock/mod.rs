//! `nodebake.lock`: the version of each dependency, and the digest of each download. A bundle's
//! index has the same format.

mod changes;
mod migration;
mod pins;
#[cfg(test)]
mod tests;
mod versions;

pub use changes::{Change, Replaced, changes, replaced_releases};
pub use pins::{FILE, Pins};
pub use versions::versions_in_use;
