//! An image's documents: which builds suit a platform, and the archive that holds them.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::Pull;
use super::cache::Cache;
use super::pack::Packer;
use crate::digest::Digest;
use crate::platform::Os;

const OCI_INDEX: &str = "application/vnd.oci.image.index.v1+json";
const OCI_MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const MAX_DOCUMENT: u64 = 4 << 20;
const MAX_BUILDS: usize = 16;

/// Puts an image's parts into the cache.
pub trait Parts {
    fn manifest(&self, digest: &Digest) -> Result<()>;
    fn blob(&self, blob: &Descriptor) -> Result<()>;
}

#[derive(Deserialize)]
pub struct Descriptor {
    pub digest: Digest,
    pub size: u64,
    /// Where a layer is that registries may not hold, as Windows' base layers once were.
    #[serde(default)]
    pub urls: Vec<String>,
    platform: Option<Platform>,
}

/// As both an index and an image's configuration give it.
#[derive(Deserialize)]
struct Platform {
    #[serde(default)]
    os: String,
    #[serde(default)]
    architecture: String,
    variant: Option<String>,
    #[serde(rename = "os.version")]
    os_version: Option<String>,
}

/// An index or a manifest.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Document {
    media_type: Option<String>,
    manifests: Option<Vec<Descriptor>>,
    config: Option<Descriptor>,
    layers: Option<Vec<Descriptor>>,
}

/// An image for one platform, with all of its parts in the cache.
pub struct Image {
    /// One on Linux. On Windows, one for each release of Windows.
    builds: Vec<Build>,
}

struct Build {
    manifest: Digest,
    /// The manifest's entry in an index.
    descriptor: Value,
    config: Digest,
    layers: Vec<Digest>,
}

impl Platform {
    fn suits(&self, pull: &Pull) -> bool {
        self.name() == pull.platform()
    }

    fn name(&self) -> String {
        format!("{}/{}", self.os, self.architecture)
            .escape_default()
            .to_string()
    }

    /// Whether every processor of the architecture runs it.
    fn is_baseline(&self) -> bool {
        matches!(self.variant.as_deref(), None | Some("" | "v1" | "v8"))
    }
}

impl Image {
    pub fn gather(pull: &Pull, root: &Digest, parts: &impl Parts, cache: &Cache) -> Result<Self> {
        parts.manifest(root)?;
        let manifests = match read::<Document>(cache, root)?.manifests {
            Some(listed) => choose(pull, &listed)?,
            None => vec![root.clone()],
        };
        let build = |manifest| Build::gather(pull, manifest, parts, cache);
        let builds = manifests.into_iter().map(build).collect::<Result<_>>()?;
        Ok(Self { builds })
    }

    pub fn blobs(&self) -> BTreeSet<Digest> {
        let of = |build: &Build| {
            [
                &build.layers[..],
                &[build.manifest.clone(), build.config.clone()],
            ]
            .concat()
        };
        self.builds.iter().flat_map(of).collect()
    }

    /// An OCI archive, with the `manifest.json` that `docker load` reads beside its index.
    pub fn write_archive(&self, name: &str, path: &Path, cache: &Cache) -> Result<()> {
        let mut archive = Packer::create(path)?;
        let index = |manifests: Vec<&Value>| {
            json!({"schemaVersion": 2, "mediaType": OCI_INDEX, "manifests": manifests}).to_string()
        };
        let mut root = match &self.builds[..] {
            [only] => only.descriptor.clone(),
            several => {
                let inner = index(several.iter().map(|build| &build.descriptor).collect());
                let digest = Digest::of(&inner);
                archive.text(&digest.member(), &inner)?;
                json!({"mediaType": OCI_INDEX, "digest": digest, "size": inner.len()})
            }
        };
        let names =
            json!({"io.containerd.image.name": name, "org.opencontainers.image.ref.name": name});
        if let Some(root) = root.as_object_mut() {
            root.insert("annotations".into(), names);
        }
        // Docker cannot give a loaded image a name that is a digest.
        let tags = if name.contains('@') {
            vec![]
        } else {
            vec![name]
        };
        let for_docker = self.builds.iter().map(|build| {
            let layers: Vec<_> = build.layers.iter().map(Digest::member).collect();
            json!({"Config": build.config.member(), "RepoTags": tags, "Layers": layers})
        });
        archive.text("oci-layout", r#"{"imageLayoutVersion":"1.0.0"}"#)?;
        archive.text("index.json", &index(vec![&root]))?;
        archive.text("manifest.json", &Value::from_iter(for_docker).to_string())?;
        archive.finish(&self.blobs(), cache)
    }
}

impl Build {
    fn gather(pull: &Pull, manifest: Digest, parts: &impl Parts, cache: &Cache) -> Result<Self> {
        parts.manifest(&manifest)?;
        let Document {
            media_type,
            config: Some(config),
            layers,
            ..
        } = read(cache, &manifest)?
        else {
            bail!(
                "its manifest is neither OCI nor Docker schema 2; push it again with a current tool"
            );
        };
        parts.blob(&config)?;
        let platform: Platform = read(cache, &config.digest)?;
        ensure!(
            platform.suits(pull),
            "it is built only for [{}]",
            platform.name()
        );
        let layers = layers.unwrap_or_default();
        layers.iter().try_for_each(|layer| parts.blob(layer))?;
        let mut runs_on = vec![("os", platform.os), ("architecture", platform.architecture)];
        runs_on.extend(platform.os_version.map(|version| ("os.version", version)));
        Ok(Self {
            descriptor: json!({
                "mediaType": media_type.as_deref().unwrap_or(OCI_MANIFEST),
                "digest": manifest,
                "size": fs::metadata(cache.path(&manifest))?.len(),
                "platform": Value::from_iter(runs_on),
            }),
            manifest,
            config: config.digest,
            layers: layers.into_iter().map(|layer| layer.digest).collect(),
        })
    }
}

fn choose(pull: &Pull, listed: &[Descriptor]) -> Result<Vec<Digest>> {
    let builds = listed
        .iter()
        .filter_map(|entry| Some((entry.platform.as_ref()?, &entry.digest)));
    let mut suitable: Vec<_> = builds
        .clone()
        .filter(|(platform, _)| platform.suits(pull))
        .collect();
    let others: BTreeSet<_> = builds.map(|(platform, _)| platform.name()).collect();
    ensure!(
        !suitable.is_empty(),
        "it is built only for [{}]",
        Vec::from_iter(others).join(", ")
    );
    suitable.sort_by_key(|(platform, _)| !platform.is_baseline());
    if pull.os == Os::Linux {
        suitable.truncate(1);
    }
    ensure!(
        suitable.len() <= MAX_BUILDS,
        "it has more builds than the limit of {MAX_BUILDS}"
    );
    Ok(suitable
        .into_iter()
        .map(|(_, digest)| digest.clone())
        .collect())
}

fn read<T: DeserializeOwned>(cache: &Cache, digest: &Digest) -> Result<T> {
    let path = cache.path(digest);
    ensure!(
        fs::metadata(&path)?.len() <= MAX_DOCUMENT,
        "its document {digest} is larger than the limit of {} MiB",
        MAX_DOCUMENT >> 20
    );
    serde_json::from_slice(&fs::read(path)?)
        .with_context(|| format!("its document {digest} is malformed"))
}
