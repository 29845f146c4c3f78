//! What differs between two versions of a spec, or between two images; why; and what it costs.

mod fields;
mod image;
mod lines;
mod node;
mod reasons;
mod report;

pub use image::read_image;
pub use lines::Comparer;
pub use node::Side;
pub use report::Report;
