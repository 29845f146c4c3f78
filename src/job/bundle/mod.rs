//! A Plan as a bundle for a running node: its files, the lists that say what to do with them, and
//! the script that does it.

mod bundler;
mod originals;
mod settings;

pub use bundler::Bundler;
pub use settings::add_tools;
