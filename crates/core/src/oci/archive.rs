//! Reads what a docker-archive or OCI archive holds, without unpacking its layers.

use std::cell::Cell;
use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::{Descriptor, Document, ImageName, MAX_DOCUMENT, Platform, normalize};
use crate::digest::Digest;
use crate::platform::{Arch, Os};
use crate::untar::HeaderLimit;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const MAX_METADATA: u64 = 32 << 20;
/// The limit on the bytes parsed. A document counts each time that it is referred to, and a configuration once for each
/// name.
const MAX_PARSED: u64 = 2 * MAX_METADATA;
const MAX_MEMBERS: usize = 20_000;
const MAX_DESCRIPTORS: usize = 4_096;
/// The limit on the compression ratio. Image layers shrink to about a third, so far more than that is a decompression
/// bomb.
const MAX_EXPANSION: u64 = 200;

#[derive(Clone, Debug)]
pub struct Archive {
    pub gzipped: bool,
    pub images: Vec<ContainerImage>,
    /// An estimate of the bytes that a runtime stores for the archive: each layer as it is, and
    /// again unpacked.
    pub imported_size: u64,
}

#[derive(Clone, Debug)]
pub struct ContainerImage {
    /// The name that a runtime gives the image on import.
    pub name: String,
    pub variants: Vec<Variant>,
}

/// An image's build for one platform.
#[derive(Clone, Debug)]
pub struct Variant {
    /// The digest of its configuration, which runtimes show as the image's ID.
    pub id: Digest,
    pub os: String,
    pub architecture: String,
    pub os_version: Option<String>,
}

impl Archive {
    pub fn read(file: File) -> Result<Self> {
        let size = file.metadata()?.len();
        let mut reader = BufReader::new(file);
        let gzipped = reader.fill_buf()?.starts_with(&GZIP_MAGIC);
        let meter = HeaderLimit::default();
        let members = if gzipped {
            let limit = size.saturating_mul(MAX_EXPANSION).max(MAX_METADATA);
            let reader = meter.on(flate2::bufread::MultiGzDecoder::new(reader));
            Members::read(meter.entries(tar::Archive::new(reader).entries()?), limit)
        } else {
            let mut archive = tar::Archive::new(meter.on(reader));
            Members::read(meter.entries(archive.entries_with_seek()?), size)
        };
        let members =
            members.context("it is not a complete tar archive of images; save it again")?;
        Ok(Self {
            gzipped,
            images: members.images()?,
            imported_size: members.imported_size,
        })
    }

    /// Keeps each image's builds for the platform, and refuses an image that has none.
    pub fn for_platform(mut self, os: Os, arch: Arch) -> Result<Self> {
        let needed = format!("{os}/{arch}");
        for ContainerImage { name, variants } in &mut self.images {
            let platform = |variant: &Variant| format!("{}/{}", variant.os, variant.architecture);
            let found: Vec<_> = variants.iter().map(platform).collect();
            variants.retain(|variant| platform(variant) == needed);
            ensure!(
                !variants.is_empty(),
                "it holds {name} for [{}], but the node is {needed}; save that platform's image",
                found.join(", ")
            );
        }
        Ok(self)
    }
}

/// An archive's JSON members, by path.
#[derive(Default)]
struct Members {
    documents: HashMap<String, Vec<u8>>,
    imported_size: u64,
    parsed: Cell<u64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct DockerImage {
    config: String,
    repo_tags: Option<Vec<String>>,
}

fn member_of(descriptor: &Descriptor<String>) -> String {
    format!("blobs/{}", descriptor.digest.replace(':', "/"))
}

impl Members {
    /// Reads the members. A member that ends past `limit` means a truncated archive or a
    /// decompression bomb.
    fn read<'a, R: Read + 'a>(
        entries: impl Iterator<Item = std::io::Result<tar::Entry<'a, R>>>,
        limit: u64,
    ) -> Result<Self> {
        let mut members = Self::default();
        let mut kept = 0;
        for (count, entry) in entries.enumerate() {
            ensure!(
                count < MAX_MEMBERS,
                "it has more members than the limit of {MAX_MEMBERS}"
            );
            let mut entry = entry?;
            let size = entry.size();
            ensure!(
                entry.raw_file_position().saturating_add(size) <= limit,
                "it is truncated, or expands more than {MAX_EXPANSION} times"
            );
            let mut bytes = Vec::new();
            entry.by_ref().take(2).read_to_end(&mut bytes)?;
            // A layer is stored as it is and again unpacked, and a gzipped layer unpacks to about three times its size.
            let copies = if bytes == GZIP_MAGIC { 4 } else { 2 };
            members.imported_size = members
                .imported_size
                .saturating_add(size.saturating_mul(copies));
            if size <= MAX_DOCUMENT && matches!(bytes.first(), Some(b'{' | b'[')) {
                kept += size;
                ensure!(
                    kept <= MAX_METADATA,
                    "its metadata is larger than the limit of {} MiB",
                    MAX_METADATA >> 20
                );
                entry.read_to_end(&mut bytes)?;
                let path = entry.path()?.to_string_lossy().into_owned();
                let path = path.trim_start_matches("./").to_owned();
                members.documents.insert(path, bytes);
            }
        }
        Ok(members)
    }

    fn bytes(&self, member: &str) -> Result<&Vec<u8>> {
        let bytes = self.documents.get(member);
        bytes.with_context(|| format!("its member {member} is missing; save it again"))
    }

    fn parse<T: DeserializeOwned>(&self, member: &str) -> Result<T> {
        let bytes = self.bytes(member)?;
        self.spend(bytes.len())?;
        serde_json::from_slice(bytes)
            .with_context(|| format!("its member {member} is malformed; save it again"))
    }

    fn spend(&self, bytes: usize) -> Result<()> {
        self.parsed.set(self.parsed.get() + bytes as u64);
        ensure!(
            self.parsed.get() <= MAX_PARSED,
            "it refers to more metadata than the limit of {} MiB",
            MAX_PARSED >> 20
        );
        Ok(())
    }

    /// Lists the images. If the archive is in both formats, the OCI format is read, as containerd does.
    fn images(&self) -> Result<Vec<ContainerImage>> {
        let mut images = Vec::new();
        if self.documents.contains_key("index.json") {
            let mut budget = MAX_DESCRIPTORS;
            let index: Document<String> = self.parse("index.json")?;
            for descriptor in index.manifests.iter().flatten() {
                let annotation = |key| {
                    let name = descriptor.annotations.as_ref()?.get(key);
                    name.filter(|name| name.contains(['/', ':', '@']))
                };
                if let Some(name) = annotation("io.containerd.image.name")
                    .or(annotation("org.opencontainers.image.ref.name"))
                {
                    images.push(ContainerImage {
                        name: name.clone(),
                        variants: self.oci_variants(descriptor, &mut budget)?,
                    });
                }
            }
        } else if self.documents.contains_key("manifest.json") {
            for image in self.parse::<Vec<DockerImage>>("manifest.json")? {
                let variant = self.variant(&image.config, None)?;
                for name in image.repo_tags.into_iter().flatten() {
                    self.spend(self.bytes(&image.config)?.len())?;
                    ensure!(
                        images.len() < MAX_DESCRIPTORS,
                        "it has more images than the limit of {MAX_DESCRIPTORS}"
                    );
                    images.push(ContainerImage {
                        name: normalize(&name),
                        variants: vec![variant.clone()],
                    });
                }
            }
        } else {
            bail!(
                "it is neither a docker-archive nor an OCI archive; make one with `docker save`, `ctr images export` or `skopeo copy`"
            );
        }
        ensure!(
            !images.is_empty(),
            "no image in it has a full name; save it with one, such as example.org/app:1.0"
        );
        for ContainerImage { name, .. } in &images {
            name.parse::<ImageName>().map_err(anyhow::Error::msg)?;
        }
        Ok(images)
    }

    /// Lists the builds below `root`. An index often lists platforms whose blobs were not saved, and those are left
    /// out.
    fn oci_variants(&self, root: &Descriptor<String>, budget: &mut usize) -> Result<Vec<Variant>> {
        let entry =
            |descriptor: &Descriptor<String>| (member_of(descriptor), descriptor.platform.clone());
        let mut pending = vec![entry(root)];
        let mut variants = Vec::new();
        while let Some((member, platform)) = pending.pop() {
            *budget = budget.checked_sub(1).with_context(|| {
                format!("it has more manifests than the limit of {MAX_DESCRIPTORS}")
            })?;
            if self.documents.contains_key(&member) {
                let document: Document<String> = self.parse(&member)?;
                let listed = document.manifests.iter().flatten();
                pending.extend(listed.take(*budget + 1).map(entry));
                let config = document.config.as_ref().map(member_of);
                if let Some(config) = config.filter(|config| self.documents.contains_key(config)) {
                    variants.push(self.variant(&config, platform.as_ref())?);
                }
            }
        }
        Ok(variants)
    }

    fn variant(&self, config: &str, listed: Option<&Platform>) -> Result<Variant> {
        let platform = self.parse::<Platform>(config)?.unless_listed(listed);
        Ok(Variant {
            id: Digest::of(self.bytes(config)?),
            os: platform.os,
            architecture: platform.architecture,
            os_version: platform.os_version,
        })
    }
}
