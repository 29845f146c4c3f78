//! Compares two versions of a spec, or two images. It reports what differs, why, and what each node needs in order to
//! follow.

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
