//! The base and the settings that say where a node's packages come from.

use std::collections::BTreeSet;

use nodebake_core::facts::modules_package::ModulesPackage;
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
    /// The names of the request that are left out if the repositories cannot supply them.
    pub optional: BTreeSet<String>,
    /// The name in the request that stands for the modules of whichever kernel will boot, and their
    /// package for the base's own kernel.
    pub modules: Option<(String, ModulesPackage)>,
    /// Where the spec has `settings`. Messages begin with this.
    pub place: String,
}
