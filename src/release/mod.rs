//! What varies by Kubernetes release.

mod version;

pub use version::{Span, Version};
