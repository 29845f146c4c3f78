//! Which base a command works on.

use std::path::PathBuf;

use anyhow::Result;

use super::Project;
use crate::error::{bad_input, refuse};
use crate::fetch::{Mode, NeededDownload};
use crate::report::Reporter;
use crate::spec::{Checksum, Url};

#[derive(Clone, Debug, Default, clap::Args)]
#[group(skip)]
pub struct BaseChoice {
    /// The disk image that nodes start from, or its URL; it is never written [default: the spec's `base`]
    #[arg(long, value_name = "IMAGE")]
    pub base: Option<PathBuf>,

    /// For a URL: sha256:HEX, sha512:HEX or the URL of a list of checksums [default: the list beside the image]
    #[arg(long, value_name = "CHECKSUM", requires = "base")]
    pub base_checksum: Option<Checksum>,

    /// Let the base refer to other files, such as a qcow2 backing file or VMDK extents
    #[arg(long)]
    pub allow_backing_file: bool,
}

impl BaseChoice {
    /// `None` for a local file, or if there is no base.
    pub fn download(&self, project: &Project) -> Result<Option<NeededDownload>> {
        let Some(base) = &self.base else {
            let base = project.cluster.spec.base.as_ref();
            return Ok(base.map(|it| NeededDownload::base(&it.url, it.checksum.clone())));
        };
        match base.to_str().filter(|it| it.contains("://")) {
            Some(url) => {
                let url: Url = url.parse().map_err(|cause| bad_input!("--base: {cause}"))?;
                Ok(Some(NeededDownload::base(&url, self.base_checksum.clone())))
            }
            None if self.base_checksum.is_some() => {
                refuse!("--base-checksum is for a base that is downloaded; leave it out")
            }
            None => Ok(None),
        }
    }

    /// The image's file, downloaded if need be.
    pub fn file(&self, project: &Project, mode: Mode, report: &dyn Reporter) -> Result<PathBuf> {
        let needed = self.download(project)?.into_iter().collect();
        let downloads = match mode {
            Mode::Update => project.fetcher(report).get_anew(&needed)?,
            _ => project.fetcher(report).get(&needed, Mode::Use)?,
        };
        let downloaded = downloads.into_values().find_map(|base| base.path);
        downloaded.or_else(|| self.base.clone()).ok_or_else(|| {
            bad_input!("there is no base image; name one with --base, or set base.url in the spec")
        })
    }
}
