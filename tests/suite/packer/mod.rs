//! The plugin under real Packer, the CI pipelines, and the ways to install.

mod cancel;
mod chains;
mod ci;
pub mod harness;
mod install;
mod shards;
mod templates;
mod validate;
