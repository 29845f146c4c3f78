//! The options of `bake`, and what can be checked of them without a base.

use std::path::PathBuf;

use anyhow::Result;
use nodebake_core::cache::PreparedCache;
use nodebake_core::error::refuse;
use nodebake_core::facts::BaseFacts;
use nodebake_core::report::Reporter;
use nodebake_disk::outputs::{DiskFormat, QCOW2};

use crate::job::disk_flags::{DiskOptions, ExportFlags, format_parser};
use crate::job::export::check_outputs;
use crate::job::{BaseChoice, Inputs, Loaded, Project, Selection};
use crate::spec::load::Secrets;

/// How many bytes of prepared bases the cache keeps without `--cache-limit`.
const DEFAULT_CACHE_LIMIT: u64 = 10 << 30;

#[derive(Clone, Debug, Default, clap::Args)]
#[group(skip)]
pub struct Bake {
    #[command(flatten)]
    pub base: BaseChoice,

    /// The new image, whose extension picks its format (repeatable); with --all, the folder for each NODE.qcow2
    #[arg(short, long, value_name = "PATH", required = true)]
    pub output: Vec<PathBuf>,

    /// With --all, the formats of the images, with commas between them [default: qcow2]
    #[arg(long, value_parser = format_parser(), ignore_case = true, value_delimiter = ',')]
    #[arg(requires = "all", conflicts_with = "node")]
    pub format: Vec<DiskFormat>,

    /// Replace an existing output
    #[arg(long)]
    pub force: bool,

    /// Write no checksum file, manifest or SBOM beside the image
    #[arg(long)]
    pub no_provenance: bool,

    #[command(flatten)]
    pub disk: DiskOptions,

    #[command(flatten)]
    pub export: ExportFlags,

    #[command(flatten)]
    pub selection: Selection,

    #[command(flatten)]
    pub inputs: Inputs,
}

impl Bake {
    pub(super) fn prepared_cache(&self) -> Option<PreparedCache> {
        let dir = self.inputs.fetch.cache_dir().ok();
        let dir = dir.filter(|_| !self.disk.no_prepared)?;
        let limit = self
            .disk
            .cache_limit
            .map_or(DEFAULT_CACHE_LIMIT, |limit| limit.0);
        Some(PreparedCache::within(&dir, limit))
    }

    /// Returns the nodes' names if nothing is wrong with the spec. It needs no base, and writes nothing.
    pub fn check_spec(&self, report: &dyn Reporter) -> Result<Vec<String>> {
        let project = Project::open(&self.inputs, Secrets::Read, report)?;
        let names = self.selection.names(&project)?;
        Ok(Loaded::checked(&project, names, BaseFacts::Unknown, report)?.names)
    }

    /// Returns each node's output paths if the images and their provenance can be written there. It
    /// writes nothing.
    pub fn checked_outputs(
        &self,
        names: &[String],
        report: &dyn Reporter,
    ) -> Result<Vec<Vec<PathBuf>>> {
        let formats = if self.format.is_empty() {
            &[QCOW2][..]
        } else {
            &self.format
        };
        let in_folder = |folder: &PathBuf, name| {
            let path = |format: &DiskFormat| folder.join(format!("{name}.{}", format.name));
            formats.iter().map(path).collect()
        };
        let outputs = match (self.selection.all, &self.output[..]) {
            (false, files) => vec![files.to_vec()],
            (true, [folder]) => names.iter().map(|name| in_folder(folder, name)).collect(),
            (true, _) => refuse!("with --all, -o is one folder; list the formats in --format"),
        };
        check_outputs(
            &outputs.concat(),
            &self.export.options(),
            self.force,
            !self.no_provenance,
            report,
        )?;
        Ok(outputs)
    }
}
