//! What `bake` calls a node's image, and the forms that it writes.

use std::fmt;
use std::str::FromStr;

use nodebake_core::document::{OneOrMore, Overrides};
use nodebake_core::values::{Line, written_as_text};
use nodebake_disk::Size;
use nodebake_disk::outputs::{DiskFormat, listed};

use super::section::section;

section! {
    ImageSpec {
        /// The image's name on its platform, and of its files under `bake --all`. It may have [placeholders](cluster-api.md#placeholders). By default the files have the node's name, and the name on the platform is in image-builder's style.
        name: Option<Line>,
        /// The size to which the disk grows, such as `20G`, unless `--size` gives one.
        size: Option<DiskSize>,
        /// The formats that `bake --all` writes, unless `--format` lists them. `auto` is the format that the node's `provider` imports. The default is `qcow2`.
        formats: OneOrMore<ImageFormat>,
        /// More tags for the platform, in the manifest. Null removes a tag that nodebake sets.
        tags: Overrides<Line>,
    }
}

#[derive(Clone, Debug, PartialEq, derive_more::Display)]
#[display("{written}")]
pub struct DiskSize {
    written: String,
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ImageFormat {
    /// The format that the node's provider imports.
    Auto,
    /// The name of a [`DiskFormat`].
    Named(&'static str),
}

written_as_text!(DiskSize, ImageFormat);

const AUTO: &str = "auto";

impl FromStr for DiskSize {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let Size(bytes) = text.parse()?;
        let written = text.to_owned();
        Ok(Self { written, bytes })
    }
}

impl FromStr for ImageFormat {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let names = || DiskFormat::all().map(|format| format.name);
        match names().find(|name| *name == text) {
            Some(name) => Ok(Self::Named(name)),
            None if text == AUTO => Ok(Self::Auto),
            None => Err(format!(
                "{text:?} is not a format of images; use {}",
                listed([AUTO].into_iter().chain(names()), "or")
            )),
        }
    }
}

impl fmt::Display for ImageFormat {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Auto => AUTO,
            Self::Named(name) => name,
        })
    }
}
