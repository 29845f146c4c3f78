//! What a bake has made, as the manifest and the SBOM need it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nodebake_core::digest::Digest;
use nodebake_core::facts::packages::Installed;
use nodebake_core::plan::{Digests, Plan};
use nodebake_disk::Firmware;
use nodebake_disk::export::Measured;

use crate::node::Node;

/// One image of a bake.
pub(super) struct BakedImage<'a> {
    pub node: &'a Node<'a>,
    pub plan: &'a Plan,
    pub path: &'a Path,
    pub firmware: Firmware,
    /// This is `None` on a system whose packages nodebake cannot list.
    pub installed: Option<&'a Installed>,
}

/// What all the images of a bake share.
pub(super) struct Bake<'a> {
    pub base: &'a Path,
    /// The layers under thin images.
    pub shared: &'a [PathBuf],
    /// The digests and sizes of the images and of the base.
    pub measured: Measured,
    /// The digests of the host files that the Plans name.
    pub sources: &'a Digests,
    pub created: String,
    /// The time of `created`, in seconds since 1970.
    pub seconds: u64,
}

impl Bake<'_> {
    pub fn measure_of(&self, path: &Path) -> Result<&(Digest, u64)> {
        let measured = self.measured.get(path);
        measured.with_context(|| format!("{} was not measured", path.display()))
    }
}
