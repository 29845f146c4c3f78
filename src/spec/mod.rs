//! The spec: what the user asks for, merged from its layers and parsed into types. [`load`] reads
//! the layers: the spec's files, an Ansible inventory, image-builder's var files and `--set`.
//!
//! This folder may use the workspace's crates and `release`.

mod addons;
mod artifacts;
mod cluster;
mod groups;
mod guards;
mod image;
pub mod load;
mod machine;
mod matrix;
mod merged;
mod names;
mod network;
mod node;
mod overrides;
mod packages;
mod parse;
mod pki;
mod placeholders;
mod runtime;
mod schema;
mod scripts;
mod section;
mod security;
mod services;
mod settings;
mod windows;

pub use addons::*;
pub use artifacts::*;
pub use cluster::*;
pub use guards::*;
pub use image::ImageFormat;
pub use machine::*;
pub use merged::{LayerFile, Spec};
pub use network::*;
pub use node::*;
pub use overrides::*;
pub use packages::*;
pub use pki::*;
pub use placeholders::Placeholders;
pub use runtime::PreloadTime;
#[cfg(test)]
pub use schema::schema;
pub use schema::schema_for_editors;
pub use scripts::*;
pub use security::*;
pub use services::UnitName;
pub use settings::{ApiVersion, within_node};
pub use windows::*;
