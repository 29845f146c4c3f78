//! The judges of a finished node: `verify`, `diff`, `inspect` and `try`.
//!
//! They may use `fetch`, `node`, `spec`, `release` and the crates.

pub mod diff;
pub mod inspect;
pub mod junit;
pub mod trial;
pub mod verify;
