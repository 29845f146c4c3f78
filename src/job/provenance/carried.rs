//! The provenance of a baked image, for the same disk in other formats.

use std::fs::File;
use std::path::Path;

use anyhow::Result;
use nodebake_core::cache::DigestCache;
use nodebake_core::error::{bad_input, refuse};
use nodebake_core::publish::Drafts;
use nodebake_core::report::{Cancellation, Reporter};
use nodebake_disk::Base;
use nodebake_disk::export::Exported;
use serde_json::{Value, json};

use super::companions::{checksum_line, files};
use super::manifest::FORMAT_VERSION;
use super::sbom;
use crate::node::inputs::host::file_name;

/// The size limit for a manifest or an SBOM. It is enough for the manifest of a million files.
const MAX_MIB: u64 = 1024;
const REMEDY: &str = "bake it again, or pass --no-provenance";

/// The provenance beside an image. A document is `None` if the image does not have it.
pub struct Carried {
    manifest: Option<Value>,
    sbom: Option<Value>,
}

impl Carried {
    pub fn beside(image: &Path, report: &dyn Reporter) -> Result<Self> {
        let [_, manifest, sbom] = files(image);
        if !manifest.exists() {
            let name = manifest.display();
            report.notice(&format!(
                "there is no {name}, so the new images get only a checksum file"
            ));
            return Ok(Self {
                manifest: None,
                sbom: None,
            });
        }
        let read = |path: &Path| {
            let name = path.display();
            let document: Value =
                serde_json::from_str(&nodebake_core::text::read_up_to(path, MAX_MIB)?)
                    .map_err(|error| bad_input!("{name} is damaged: {error}; {REMEDY}"))?;
            if document["version"] != FORMAT_VERSION {
                refuse!(
                    "{name} is not in format version {FORMAT_VERSION}; use the version of nodebake that baked the image, or pass --no-provenance"
                );
            }
            Ok(document)
        };
        Ok(Self {
            manifest: Some(read(&manifest)?),
            sbom: sbom.exists().then(|| read(&sbom)).transpose()?,
        })
    }

    /// Fails if the documents' digests do not match the image or its backing files.
    pub fn check(
        &self,
        image: &Base,
        digests: &DigestCache,
        cancellation: &Cancellation,
    ) -> Result<()> {
        let Some(listed) = &self.manifest else {
            return Ok(());
        };
        let shared = listed["shared"].as_array().map_or(&[][..], Vec::as_slice);
        for layer in image.other_files() {
            let (digest, _) = digests.of_file(&File::open(layer)?, cancellation)?;
            if !shared.iter().any(|known| known["digest"] == json!(digest)) {
                refuse!(
                    "{} has the backing file {}, whose digest matches no shared image in the manifest; {REMEDY}",
                    image.path.display(),
                    layer.display()
                );
            }
        }
        let (digest, _) = image.measure(digests, cancellation)?;
        let [_, manifest, sbom] = files(&image.path);
        for (path, document, pointer, expected) in [
            (manifest, &self.manifest, "/output/digest", json!(digest)),
            (
                sbom,
                &self.sbom,
                "/metadata/component/hashes",
                sbom::hashes(&digest),
            ),
        ] {
            if let Some(document) = document
                && document.pointer(pointer) != Some(&expected)
            {
                refuse!(
                    "{} does not match the contents of {}, which may have been booted since the bake; {REMEDY}",
                    path.display(),
                    image.path.display()
                );
            }
        }
        Ok(())
    }

    pub fn node(&self) -> Option<String> {
        Some(self.manifest.as_ref()?["node"]["name"].as_str()?.into())
    }

    pub fn draft(&self, exported: &Exported, drafts: &Drafts, report: &dyn Reporter) -> Result<()> {
        report.stage("Writing checksums, manifests and SBOMs");
        for (path, (digest, size)) in &exported.measured {
            let [checksum, manifest, sbom] = files(path);
            drafts.write(&checksum, &checksum_line(digest.hex(), path))?;
            let output = json!({"name": file_name(path), "digest": digest, "size": size});
            let of_manifest = |old: &Value| json!({"output": output, "exportedFrom": old["output"], "shared": []});
            let of_sbom = json!({"metadata": {"component": {"hashes": sbom::hashes(digest)}}});
            for (file, old, changes) in [
                (
                    manifest,
                    &self.manifest,
                    self.manifest.as_ref().map(of_manifest),
                ),
                (sbom, &self.sbom, Some(of_sbom)),
            ] {
                if let Some((mut document, changes)) = old.clone().zip(changes) {
                    nodebake_core::document::merge_patch(&mut document, &changes);
                    drafts.write(&file, format!("{document:#}\n").as_bytes())?;
                }
            }
        }
        Ok(())
    }
}
