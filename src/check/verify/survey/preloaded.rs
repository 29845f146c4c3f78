//! Which container images a node has without pulling.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result};
use nodebake_core::record::Record;
use nodebake_core::rootfs::ReadFs;

/// Where containerd, CRI-O and Docker record the names of their images.
const STORES: [&str; 3] = [
    "/var/lib/containerd/io.containerd.metadata.v1.bolt/meta.db",
    "/var/lib/containers/storage/overlay-images/images.json",
    "/var/lib/docker/image/overlay2/repositories.json",
];
const MAX_STORE: usize = 64 << 20;
/// The program beside the kubelet that imports nodebake's image archives at boot.
const IMPORTER: &str = "nodebake-images";

pub struct Preloaded {
    /// The images that the node will import from archives that it holds. This is `None` if it
    /// imports some, and has no record to say which.
    imported: Option<BTreeSet<String>>,
    stores: Vec<Vec<u8>>,
}

impl Preloaded {
    pub(super) fn read(fs: &dyn ReadFs, record: Option<&Record>, kubelet: &Path) -> Result<Self> {
        let imported = match record {
            Some(record) => Some(in_archives(fs, record)?),
            None if fs.exists(kubelet.with_file_name(IMPORTER))? => None,
            None => Some(BTreeSet::new()),
        };
        let mut stores = Vec::new();
        for store in STORES {
            if let Some((real, stat)) = fs.find(store)? {
                stores.push(fs.read_at(&real, 0, usize::try_from(stat.size)?.min(MAX_STORE))?);
            }
        }
        Ok(Self { imported, stores })
    }

    /// Whether the node has `image`. A store is searched for the name, not parsed, so a deleted image may still be
    /// found.
    pub fn has(&self, image: &str) -> Result<bool> {
        if self
            .imported
            .as_ref()
            .is_some_and(|names| names.contains(image))
        {
            return Ok(true);
        }
        // Docker stores its own registry's names in their short form.
        let short = image
            .trim_start_matches("docker.io/")
            .trim_start_matches("library/");
        let pattern = regex::bytes::Regex::new(&format!("(?-u){}[^.0-9]", regex::escape(short)))?;
        if self.stores.iter().any(|store| pattern.is_match(store)) {
            return Ok(true);
        }
        // An image is known to be absent only if the images in the archives are known.
        self.names().map(|_| false)
    }

    /// The images that the node will import. It is an error if they are not known.
    pub fn names(&self) -> Result<&BTreeSet<String>> {
        self.imported.as_ref().context(
            "the image has no record of which container images it imports at boot; bake it again, or leave this check out with --skip",
        )
    }
}

/// The images of the `record` whose archives are still there.
fn in_archives(fs: &dyn ReadFs, record: &Record) -> Result<BTreeSet<String>> {
    let mut images = BTreeSet::new();
    for (image, archive) in &record.images {
        if fs.exists(archive)? {
            images.insert(image.clone());
        }
    }
    Ok(images)
}
