//! Images that a platform can import and boot.

mod bases;
mod bundles;
mod files;
mod outputs;
mod settings;
mod uploads;
