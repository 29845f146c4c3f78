//! A Plan as a bundle for a running node: its files, the lists that say what to do with them, and
//! the script that does it.

mod bundle;
mod originals;
mod settings;

pub use bundle::Bundler;
pub use settings::add_tools;
