//! Publishes outputs, so that each appears complete or not at all.
//!
//! An output is built in a [`Scratch`] directory beside it, and then renamed into place.

mod directory;
mod drafts;
mod file;
mod keys;
mod paths;
mod scratch;
mod source_date;
#[cfg(test)]
mod tests;
pub mod unfinished;

pub use directory::check_directory;
pub use drafts::{Draft, Drafts};
pub use file::{check_file, create, publish_file, update_file, write_file};
pub use keys::is_secret_output;
pub use paths::{parent, target_of};
pub use scratch::Scratch;
pub use source_date::source_date;
