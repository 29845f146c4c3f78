//! Drafts the files beside one image.

use std::path::Path;

use anyhow::Result;
use nodebake_core::digest::Digest;
use nodebake_core::publish::Drafts;
use serde_json::Value;

use super::companions::{Document, checksum_file, checksum_line};
use super::statement;
use crate::node::inputs::host::file_name;

pub const STAGE: &str = "Writing checksums, manifests and SBOMs";

/// Drafts the image's checksum file, its `documents`, and its statement if it has one.
pub fn draft_beside(
    (image, digest): (&Path, &Digest),
    documents: &[(Document, String)],
    statement: Option<Value>,
    drafts: &Drafts,
) -> Result<()> {
    drafts.write(&checksum_file(image), &checksum_line(digest.hex(), image))?;
    let mut written = Vec::new();
    for (document, text) in documents {
        let path = document.beside(image);
        drafts.write(&path, text.as_bytes())?;
        written.push((file_name(&path), Digest::of(text)));
    }
    if let Some(mut statement) = statement {
        statement::bind(&mut statement, (&file_name(image), digest), &written);
        let text = format!("{statement:#}\n");
        drafts.write(&Document::Statement.beside(image), text.as_bytes())?;
    }
    Ok(())
}
