//! The SBOM: one list of components, which is written as CycloneDX and as SPDX.
//!
//! Neither standard has a field for all that a scanner needs, such as a package's source. trivy reads
//! such facts from properties of its own, and grype from the package URL, so both get them.

mod component;
mod contents;
pub mod cyclonedx;
mod os_packages;
mod programs;
mod purl;
pub mod spdx;

pub use contents::of;
