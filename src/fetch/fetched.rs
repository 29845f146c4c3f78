//! The result of a download: its digest, and its path in the cache.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use nodebake_core::digest::Digest;

use super::needed::NeededDownload;

pub type Downloads = BTreeMap<NeededDownload, Fetched>;

#[derive(Clone)]
pub struct Fetched {
    /// The digest that the lock file records.
    pub digest: Digest,
    /// The file, the folder that it unpacks to, the image's archive, or the folder that has each
    /// package under its digest. This is `None` for a download that was only looked for, and is not
    /// cached.
    pub path: Option<PathBuf>,
    /// The blobs that a bundle must hold for this download.
    pub blobs: BTreeSet<Digest>,
}
