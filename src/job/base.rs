//! Which base a command works on.

use std::path::PathBuf;

use anyhow::Result;
use nodebake_core::error::{bad_input, refuse};
use nodebake_core::facts::BaseFacts;
use nodebake_core::report::{Reporter, Warning};

use super::Project;
use crate::fetch::{CacheMode, NeededDownload};
use crate::node::Node;
use crate::spec::{Checksum, Url};

#[derive(Clone, Debug, Default, clap::Args)]
#[group(skip)]
pub struct BaseChoice {
    /// The disk image that nodes start from, or its URL; it is never modified [default: the spec's `base`]
    #[arg(long, value_name = "IMAGE")]
    pub base: Option<PathBuf>,

    /// The checksum of a --base URL: sha256:HEX, sha512:HEX or the URL of a list of checksums [default: the list beside the image]
    #[arg(long, value_name = "CHECKSUM", requires = "base")]
    pub base_checksum: Option<Checksum>,

    /// Let the base refer to other files, such as a qcow2 backing file or VMDK extents
    #[arg(long)]
    pub allow_backing_file: bool,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum BaseSource {
    Download(NeededDownload),
    File(PathBuf),
    Missing,
}

impl BaseChoice {
    /// Returns the nodes of each base, in their order. With `--all`, a node's own base takes
    /// precedence over `--base`.
    pub fn groups(
        &self,
        project: &Project,
        names: &[String],
        all: bool,
        report: &dyn Reporter,
    ) -> Result<Vec<(BaseSource, Vec<String>)>> {
        let named = self.named()?;
        let mut groups = Vec::<(BaseSource, Vec<String>)>::new();
        for node in project.nodes(names, BaseFacts::Unknown)? {
            let source = match &named {
                Some(named) if !all || node.spec.base.is_none() => named.clone(),
                _ => BaseSource::of(&node)?,
            };
            match groups.iter_mut().find(|(base, _)| *base == source) {
                Some((_, names)) => names.push(node.name.into()),
                None => groups.push((source, vec![node.name.into()])),
            }
        }
        if named.is_some_and(|named| {
            !groups.is_empty() && groups.iter().all(|(base, _)| *base != named)
        }) {
            report.warn(Warning::new(
                "--base",
                "no node uses it, as each has its own `base`",
                "leave out --base, or remove the nodes' `base` from the spec",
            ));
        }
        Ok(groups)
    }

    pub(super) fn named(&self) -> Result<Option<BaseSource>> {
        let Some(base) = &self.base else {
            return Ok(None);
        };
        Ok(Some(
            match base.to_str().filter(|text| text.contains("://")) {
                Some(url) => {
                    let url: Url = url.parse().map_err(|cause| bad_input!("--base: {cause}"))?;
                    BaseSource::Download(NeededDownload::base(&url, self.base_checksum.clone()))
                }
                None if self.base_checksum.is_some() => {
                    refuse!("--base-checksum is for a base that is downloaded; leave it out")
                }
                None => BaseSource::File(base.clone()),
            },
        ))
    }
}

impl BaseSource {
    /// The node's base, as the spec names it.
    pub fn of(node: &Node) -> Result<Self> {
        let spec = &node.cluster.spec;
        let message = "give either `path`, or `url` with an optional `checksum`";
        match node
            .base_spec()
            .as_ref()
            .map(|base| (&base.url, &base.path, &base.checksum))
        {
            None => Ok(Self::Missing),
            Some((Some(url), None, checksum)) => {
                Ok(Self::Download(NeededDownload::base(url, checksum.clone())))
            }
            Some((None, Some(path), None)) => Ok(Self::File(spec.host_path(path))),
            Some(_) if node.spec.base.is_some() => Err(node.fault(&["base"], message)),
            Some(_) => Err(spec.fault(&["base"], message)),
        }
    }

    pub fn download(&self) -> Option<NeededDownload> {
        match self {
            Self::Download(needed) => Some(needed.clone()),
            Self::File(_) | Self::Missing => None,
        }
    }

    /// The image's file, downloaded if need be.
    pub fn file(
        &self,
        project: &Project,
        mode: CacheMode,
        report: &dyn Reporter,
    ) -> Result<PathBuf> {
        let needed = self.download().into_iter().collect();
        let downloads = match (self, mode) {
            (Self::File(path), _) => return Ok(path.clone()),
            (_, CacheMode::Update) => project.fetcher(report).get_latest(&needed)?,
            _ => project.fetcher(report).get(&needed, CacheMode::Use)?,
        };
        let downloaded = downloads.into_values().find_map(|base| base.path);
        downloaded.ok_or_else(|| {
            bad_input!("there is no base image; name one with --base, or set base.url in the spec")
        })
    }
}
