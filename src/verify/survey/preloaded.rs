//! Which container images a node has without pulling.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;

use crate::record::Record;
use crate::rootfs::ReadFs;

/// Where containerd, CRI-O and Docker record the names of their images.
const STORES: [&str; 3] = [
    "/var/lib/containerd/io.containerd.metadata.v1.bolt/meta.db",
    "/var/lib/containers/storage/overlay-images/images.json",
    "/var/lib/docker/image/overlay2/repositories.json",
];
const MAX_STORE: usize = 64 << 20;

pub struct Preloaded {
    /// What the record says will be imported, from archives that are there.
    imported: BTreeSet<String>,
    stores: Vec<Vec<u8>>,
}

impl Preloaded {
    pub(super) fn read(fs: &dyn ReadFs, record: Option<&Record>, kubelet: &Path) -> Result<Self> {
        let mut imported = BTreeSet::new();
        for (name, archive) in record.iter().flat_map(|record| &record.images) {
            if fs.exists(archive)? {
                imported.insert(name.clone());
            }
        }
        // An image that nodebake baked before it kept records has the names in this script alone.
        let script = record
            .is_none()
            .then(|| kubelet.with_file_name("nodebake-images"));
        let mut stores = Vec::new();
        for store in STORES.iter().map(Path::new).chain(script.as_deref()) {
            if let Some((real, stat)) = fs.find(store)? {
                stores.push(fs.read_at(&real, 0, usize::try_from(stat.size)?.min(MAX_STORE))?);
            }
        }
        Ok(Self { imported, stores })
    }

    /// A store is searched for the name, not parsed, so a deleted image may still be found.
    pub fn has(&self, image: &str) -> Result<bool> {
        if self.imported.contains(image) {
            return Ok(true);
        }
        // Docker stores its own registry's names in their short form.
        let short = image
            .trim_start_matches("docker.io/")
            .trim_start_matches("library/");
        let pattern = regex::bytes::Regex::new(&format!("(?-u){}[^.0-9]", regex::escape(short)))?;
        Ok(self.stores.iter().any(|store| pattern.is_match(store)))
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.imported.iter()
    }
}
