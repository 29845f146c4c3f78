//! A component's `extraArgs` and `config`, read as its release takes them.

mod component;
mod constraints;
mod fields;
mod flags;
mod gates;
mod limits;
mod merge;
mod names;
mod paths;
mod reader;
mod types;

pub use component::Overrides;
pub use gates::feature_gates;
pub use names::{NamedFlag, named_flags};
pub use paths::{NamedPath, Use};
