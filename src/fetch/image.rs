//! An image from a registry: which builds suit a platform, and the archive that holds them.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use nodebake_core::digest::Digest;
use nodebake_core::oci::{ArchiveWriter, Build, Descriptor, Document, MAX_DOCUMENT, Platform};
use nodebake_core::platform::Os;
use serde::de::DeserializeOwned;

use super::Pull;
use super::cache::Cache;
use super::pack;

const MAX_BUILDS: usize = 16;

/// Puts an image's parts into the cache.
pub trait Parts {
    fn manifest(&self, digest: &Digest) -> Result<()>;
    fn blob(&self, blob: &Descriptor) -> Result<()>;
}

/// An image for one platform, with all of its parts in the cache.
pub struct PulledImage {
    /// A Linux image has one build. A Windows image has one for each release of Windows.
    builds: Vec<Build>,
}

/// A manifest that suits the platform.
struct Candidate {
    manifest: Digest,
    /// The platform that the image's index lists for it, if the image has an index.
    listed: Option<Platform>,
}

impl PulledImage {
    pub fn gather(pull: &Pull, root: &Digest, parts: &impl Parts, cache: &Cache) -> Result<Self> {
        parts.manifest(root)?;
        let manifests = match read::<Document>(cache, root)?.manifests {
            Some(listed) => choose(pull, &listed)?,
            None => vec![Candidate {
                manifest: root.clone(),
                listed: None,
            }],
        };
        let build = |candidate| gather_build(pull, candidate, parts, cache);
        let builds = manifests.into_iter().map(build).collect::<Result<_>>()?;
        Ok(Self { builds })
    }

    pub fn blobs(&self) -> BTreeSet<Digest> {
        let builds = self.builds.iter();
        let blobs =
            builds.flat_map(|build| build.layers.iter().chain([&build.manifest, &build.config]));
        blobs.cloned().collect()
    }

    /// Writes an OCI archive, which `docker load` reads too.
    pub fn write_archive(&self, name: &str, path: &Path, cache: &Cache) -> Result<()> {
        let mut tar = pack::create(path)?;
        ArchiveWriter::new(&mut tar).pulled_image(name, &self.builds)?;
        pack::finish_with_blobs(tar, &self.blobs(), cache)
    }
}

fn gather_build(
    pull: &Pull,
    Candidate { manifest, listed }: Candidate,
    parts: &impl Parts,
    cache: &Cache,
) -> Result<Build> {
    parts.manifest(&manifest)?;
    let document: Document = read(cache, &manifest)?;
    let config = document.config.context(
        "its manifest is neither OCI nor Docker schema 2; push it again with a current tool",
    )?;
    parts.blob(&config)?;
    let platform = read::<Platform>(cache, &config.digest)?.unless_listed(listed.as_ref());
    let suits = platform.to_string() == pull.platform();
    ensure!(suits, "it is built only for [{platform}]");
    let layers = document.layers.unwrap_or_default();
    layers.iter().try_for_each(|layer| parts.blob(layer))?;
    Ok(Build {
        manifest_size: fs::metadata(cache.path(&manifest))?.len(),
        manifest,
        media_type: document.media_type,
        platform,
        config: config.digest,
        layers: layers.into_iter().map(|layer| layer.digest).collect(),
    })
}

fn choose(pull: &Pull, listed: &[Descriptor]) -> Result<Vec<Candidate>> {
    let mut others = BTreeSet::new();
    let mut suitable = Vec::new();
    for entry in listed {
        match &entry.platform {
            Some(platform) if platform.to_string() == pull.platform() => suitable.push(entry),
            other => others.extend(other.as_ref().map(Platform::to_string)),
        }
    }
    let others = others.into_iter().collect::<Vec<_>>().join(", ");
    ensure!(!suitable.is_empty(), "it is built only for [{others}]");
    suitable.sort_by_key(|entry| !entry.platform.as_ref().is_some_and(Platform::is_baseline));
    if pull.os == Os::Linux {
        suitable.truncate(1);
    }
    ensure!(
        suitable.len() <= MAX_BUILDS,
        "it has more builds than the limit of {MAX_BUILDS}"
    );
    Ok(suitable
        .iter()
        .map(|entry| Candidate {
            manifest: entry.digest.clone(),
            listed: entry.platform.clone(),
        })
        .collect())
}

fn read<T: DeserializeOwned>(cache: &Cache, digest: &Digest) -> Result<T> {
    let path = cache.path(digest);
    ensure!(
        fs::metadata(&path)?.len() <= MAX_DOCUMENT,
        "its manifest or config {digest} is larger than the limit of {} MiB",
        MAX_DOCUMENT >> 20
    );
    serde_json::from_slice(&fs::read(path)?)
        .with_context(|| format!("its manifest or config {digest} is malformed"))
}
