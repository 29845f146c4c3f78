//! Turns the references of an Outline into files: the spec's local artifacts, or downloads.

mod addons;
mod base_files;
mod downloaded;
mod folder;
mod local;
mod packages;
mod program;
mod releases;
mod resolver;
mod seal;
mod user_files;
mod wishes;

pub use addons::Addons;
pub use downloaded::Downloaded;
pub use local::{LocalArtifacts, ReadArtifacts};
pub use packages::{PackageChooser, check_missing_packages, guess_locked};
pub use releases::released_file;
pub use resolver::Resolver;
pub use seal::{Resolved, ResolvedNode, seal};
pub use user_files::place_user_files;
