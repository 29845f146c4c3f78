//! Drafts the files beside one image.

use std::path::Path;

use anyhow::Result;
use nodebake_core::digest::Digest;
use nodebake_core::publish::Drafts;
use serde::Serialize;

use super::companions::{Document, checksum_file, checksum_line};
use super::statement::Statement;
use crate::node::inputs::host::file_name;

pub const STAGE: &str = "Writing checksums, manifests and SBOMs";

/// The files beside one image. Each is drafted as it is added, so only one is in memory at a time.
pub struct FilesBeside<'a> {
    image: &'a Path,
    digest: &'a Digest,
    drafts: &'a Drafts,
    /// The name and digest of each document so far.
    documents: Vec<(String, Digest)>,
}

impl<'a> FilesBeside<'a> {
    /// Drafts the checksum file, which every image gets.
    pub fn begin(image: &'a Path, digest: &'a Digest, drafts: &'a Drafts) -> Result<Self> {
        drafts.write(&checksum_file(image), &checksum_line(digest.hex(), image))?;
        Ok(Self {
            image,
            digest,
            drafts,
            documents: Vec::new(),
        })
    }

    pub fn add(&mut self, document: Document, content: &impl Serialize) -> Result<()> {
        let path = document.beside(self.image);
        let digest = self.drafts.write_json(&path, content)?;
        self.documents.push((file_name(&path), digest));
        Ok(())
    }

    /// Drafts the statement, which has the digests of the image and of the other documents.
    pub fn end_with(self, mut statement: Statement) -> Result<()> {
        statement.bind((&file_name(self.image), self.digest), &self.documents);
        let path = Document::Statement.beside(self.image);
        self.drafts.write_json(&path, &statement)?;
        Ok(())
    }
}
