//! Which container images a node has without pulling.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::Result;
use nodebake_core::record::Record;
use nodebake_core::rootfs::ReadFs;

/// Where containerd, CRI-O and Docker record the names of their images.
const STORES: [&str; 3] = [
    "/var/lib/containerd/io.containerd.metadata.v1.bolt/meta.db",
    "/var/lib/containers/storage/overlay-images/images.json",
    "/var/lib/docker/image/overlay2/repositories.json",
];
const MAX_STORE: usize = 64 << 20;

pub struct Preloaded {
    /// The images that the node will import from archives that it holds.
    imported: BTreeSet<String>,
    stores: Vec<Vec<u8>>,
}

impl Preloaded {
    pub(super) fn read(fs: &dyn ReadFs, record: Option<&Record>, kubelet: &Path) -> Result<Self> {
        let mut images = match record {
            Some(record) => record.images.clone(),
            None => before_records(fs, kubelet)?,
        };
        let archives: BTreeSet<_> = images.values().cloned().collect();
        for archive in archives {
            if !fs.exists(&archive)? {
                images.retain(|_, source| *source != archive);
            }
        }
        let imported = images.into_keys().collect();
        let mut stores = Vec::new();
        for store in STORES {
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

/// Each image's archive, in a disk of release 0.1.0. That wrote no record, but only its script.
fn before_records(fs: &dyn ReadFs, kubelet: &Path) -> Result<BTreeMap<String, String>> {
    let script = fs.text(kubelet.with_file_name("nodebake-images"))?;
    let mut images = BTreeMap::new();
    for line in script.iter().flat_map(|text| text.lines()) {
        let words = line
            .strip_prefix("if ! is_imported ")
            .and_then(|rest| rest.strip_suffix("; then"));
        if let Some([archive, names @ ..]) = words.and_then(shlex::split).as_deref() {
            images.extend(names.iter().map(|name| (name.clone(), archive.clone())));
        }
    }
    Ok(images)
}
