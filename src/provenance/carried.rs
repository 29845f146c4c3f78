//! The provenance of a baked image, for the same disk in other formats.

use std::fs::File;
use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

use super::manifest::FORMAT_VERSION;
use super::{Measured, checksum_line, file_name, files, measure, sbom};
use crate::digest::Digest;
use crate::error::{bad_input, refuse};
use crate::export::Exported;
use crate::publish::Drafts;
use crate::report::Reporter;

const REMEDY: &str = "bake it again, or pass --no-provenance";

/// Each is `None` if the image has none.
pub struct Carried {
    manifest: Option<Value>,
    sbom: Option<Value>,
}

impl Carried {
    /// Refuses documents that describe other bytes than the image has.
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
        report.stage("Checking the image against its manifest");
        let (digest, _) = Digest::of_file(&File::open(image)?, report.cancellation())?;
        let read = |path: &Path, pointer: &str, expected: Value| {
            let name = path.display();
            let document: Value = serde_json::from_str(&crate::text::read(path)?)
                .map_err(|error| bad_input!("{name} is damaged: {error}; {REMEDY}"))?;
            if document["version"] != FORMAT_VERSION {
                refuse!(
                    "{name} is not of version {FORMAT_VERSION}; use the nodebake that baked it, or pass --no-provenance"
                );
            }
            if document.pointer(pointer) != Some(&expected) {
                refuse!(
                    "{name} describes other bytes than {} has, as after a boot; {REMEDY}",
                    image.display()
                );
            }
            Ok(document)
        };
        Ok(Self {
            manifest: Some(read(&manifest, "/output/digest", json!(digest))?),
            sbom: (sbom.exists())
                .then(|| read(&sbom, "/metadata/component/hashes", sbom::hashes(&digest)))
                .transpose()?,
        })
    }

    pub fn node(&self) -> Option<String> {
        Some(self.manifest.as_ref()?["node"]["name"].as_str()?.into())
    }

    pub fn draft(
        &self,
        exported: &Exported,
        drafts: &Drafts,
        report: &dyn Reporter,
    ) -> Result<Measured> {
        report.stage("Writing checksums, manifests and SBOMs");
        let measured = measure(None, exported, drafts, report)?;
        for (path, (digest, size)) in &measured {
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
                    crate::document::merge_patch(&mut document, &changes);
                    drafts.write(&file, format!("{document:#}\n").as_bytes())?;
                }
            }
        }
        Ok(measured)
    }
}
