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
use serde::Deserialize;
use serde_json::{Value, json};

use super::companions::Document;
use super::drafting::{FilesBeside, STAGE};
use super::manifest::FORMAT_VERSION;
use super::sbom::{cyclonedx, spdx};
use super::statement::{self, Statement};
use crate::node::inputs::host::file_name;

/// The size limit for a document. It is enough for the manifest of a million files.
const MAX_MIB: u64 = 1024;
const REMEDY: &str = "bake it again, or pass --no-provenance";

/// The documents beside an image. One that an earlier nodebake baked has only some of them.
#[derive(Default)]
pub struct Carried {
    documents: Vec<(Document, Value)>,
    /// The statement among the `documents`, in the form that can be changed.
    statement: Option<Statement>,
}

impl Carried {
    pub fn beside(image: &Path, report: &dyn Reporter) -> Result<Self> {
        let mut carried = Self::default();
        let manifest = Document::Manifest.beside(image);
        if !manifest.exists() {
            let name = manifest.display();
            report.notice(&format!(
                "there is no {name}, so the new images get only a checksum file"
            ));
            return Ok(carried);
        }
        for document in Document::ALL {
            let path = document.beside(image);
            if !path.exists() {
                continue;
            }
            let name = path.display();
            let text = nodebake_core::text::read_up_to(&path, MAX_MIB)?;
            let damaged = |error| bad_input!("{name} is damaged: {error}; {REMEDY}");
            let content: Value = serde_json::from_str(&text).map_err(damaged)?;
            if document == Document::Statement {
                carried.statement = Some(Statement::deserialize(&content).map_err(damaged)?);
            }
            if document == Document::Manifest && content["version"] != FORMAT_VERSION {
                refuse!(
                    "{name} is not in format version {FORMAT_VERSION}; use the version of nodebake that baked the image, or pass --no-provenance"
                );
            }
            carried.documents.push((document, content));
        }
        Ok(carried)
    }

    fn get(&self, wanted: Document) -> Option<&Value> {
        let mut documents = self.documents.iter();
        let (_, content) = documents.find(|(document, _)| *document == wanted)?;
        Some(content)
    }

    /// Fails if the documents' digests do not match the image or its backing files.
    pub fn check(
        &self,
        image: &Base,
        digests: &DigestCache,
        cancellation: &Cancellation,
    ) -> Result<()> {
        let Some(listed) = self.get(Document::Manifest) else {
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
        for (document, content) in &self.documents {
            let pointer = match document {
                Document::Manifest => "/output/digest",
                Document::CycloneDx => cyclonedx::IMAGE_DIGEST,
                Document::Spdx => spdx::IMAGE_DIGEST,
                Document::Statement => statement::IMAGE_DIGEST,
            };
            let stated = content.pointer(pointer).and_then(Value::as_str);
            if stated.and_then(|text| text.parse().ok()).as_ref() != Some(&digest) {
                refuse!(
                    "{} does not match the contents of {}, which may have been booted since the bake; {REMEDY}",
                    document.beside(&image.path).display(),
                    image.path.display()
                );
            }
        }
        Ok(())
    }

    pub fn node(&self) -> Option<String> {
        let name = &self.get(Document::Manifest)?["node"]["name"];
        name.as_str().map(String::from)
    }

    pub fn draft(&self, exported: &Exported, drafts: &Drafts, report: &dyn Reporter) -> Result<()> {
        report.stage(STAGE);
        for (path, (digest, size)) in &exported.measured {
            let mut files = FilesBeside::begin(path, digest, drafts)?;
            for (document, mut content) in self.documents.clone() {
                match document {
                    Document::Manifest => {
                        let changes = json!({
                            "output": {"name": file_name(path), "digest": digest, "size": size},
                            "exportedFrom": content["output"],
                            "shared": [],
                        });
                        nodebake_core::document::merge_patch(&mut content, &changes);
                    }
                    Document::CycloneDx => cyclonedx::set_image(&mut content, digest),
                    Document::Spdx => spdx::set_image(&mut content, digest),
                    Document::Statement => continue,
                }
                files.add(document, &content)?;
            }
            if let Some(mut statement) = self.statement.clone() {
                statement.make_subject_an_input();
                files.end_with(statement)?;
            }
        }
        Ok(())
    }
}
