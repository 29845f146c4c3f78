//! What differs between two versions of a spec, or between two images; why; and what it costs.

mod image;
mod item;
mod node;
mod reasons;
mod report;

pub use image::ImageContents;
pub use item::Comparer;
pub use node::{Fact, Side};
pub use report::{Cost, Report};
