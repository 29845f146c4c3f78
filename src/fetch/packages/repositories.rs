//! The base and the settings that say where a node's packages come from.

use nodebake_core::facts::packages::Installed;
use nodebake_core::platform::{Arch, OsFamily};
use nodebake_core::rootfs::ReadFs;

use crate::spec::OsPackages;

/// Where one node's packages come from.
pub struct Repositories<'a> {
    pub base: &'a dyn ReadFs,
    pub installed: &'a Installed,
    pub family: OsFamily,
    pub arch: Arch,
    pub settings: &'a OsPackages,
    /// Where the spec has `settings`. Messages begin with this.
    pub place: String,
}
