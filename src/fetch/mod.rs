//! Downloads artifacts into a content-addressed cache.

mod digest;
mod want;

pub use digest::Digest;
pub use want::{Checksum, Download, Pull, Want};
