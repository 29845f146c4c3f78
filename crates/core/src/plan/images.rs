//! The container images that are to be preloaded, before they become part of a Plan.

use std::collections::BTreeSet;

use super::HostFile;
use crate::digest::Digest;
use crate::oci;

#[derive(Clone)]
pub struct ImageArchive {
    pub file: HostFile,
    pub contents: oci::Archive,
}

/// An archive for the node to import. The variant says how far `resolve` got with it, and each digest is from the lock
/// file.
#[derive(Clone)]
pub enum Preload {
    Local(ImageArchive),
    Downloaded(ImageArchive, Digest),
    Locked(String, Digest),
    Named(String),
}

/// An image in an archive that the Plan places.
#[derive(Clone, Debug, PartialEq)]
pub struct HeldImage {
    pub name: String,
    /// The other names that it gets on the node.
    pub aliases: BTreeSet<String>,
    /// The digests of its configurations: one, or on Windows one for each build.
    pub ids: Vec<Digest>,
}

impl Preload {
    pub fn archive(&self) -> Option<&ImageArchive> {
        match self {
            Self::Local(archive) | Self::Downloaded(archive, _) => Some(archive),
            Self::Locked(..) | Self::Named(_) => None,
        }
    }

    /// The names of the archive's images, as a runtime has them on import.
    pub fn names(&self) -> Vec<&str> {
        match self {
            Self::Local(archive) | Self::Downloaded(archive, _) => archive
                .contents
                .images
                .iter()
                .map(|image| &*image.name)
                .collect(),
            Self::Locked(name, _) | Self::Named(name) => vec![name],
        }
    }
}
