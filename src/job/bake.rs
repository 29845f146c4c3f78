//! `bake`: nodes as disk images.

use std::path::PathBuf;

use anyhow::Result;

use super::{BaseChoice, BaseFiles, Inputs, Project, Selection, Summary};
use crate::disk::{self, Base, DiskOptions, OpenBase};
use crate::export::{ExportOptions, Exporter, OutputFormat, QCOW2};
use crate::facts::BaseFacts;
use crate::fetch::Mode;
use crate::provenance;
use crate::publish::{self, Drafts};
use crate::report::Reporter;

#[derive(Clone, Debug, Default, clap::Args)]
#[group(skip)]
pub struct Bake {
    #[command(flatten)]
    pub base: BaseChoice,

    /// The new image, whose extension picks its format; with --all, the folder for each NODE.qcow2
    #[arg(short, long, value_name = "PATH")]
    pub output: PathBuf,

    /// With --all, the format of the images [default: qcow2]
    #[arg(long, value_enum, ignore_case = true)]
    #[arg(requires = "all", conflicts_with = "node")]
    pub format: Option<OutputFormat>,

    /// Replace an existing output
    #[arg(long)]
    pub force: bool,

    /// Write no checksum file, manifest or SBOM beside the image
    #[arg(long)]
    pub no_provenance: bool,

    #[command(flatten)]
    pub disk: DiskOptions,

    #[command(flatten)]
    pub export: ExportOptions,

    #[command(flatten)]
    pub selection: Selection,

    #[command(flatten)]
    pub inputs: Inputs,
}

impl Bake {
    pub fn run(&self, report: &dyn Reporter) -> Result<Summary> {
        let mut summary = Summary::start();
        // Load.
        let project = Project::open(&self.inputs, report)?;
        let loaded = self.selection.load(&project, BaseFacts::Unknown, report)?;
        let outputs = self.checked_outputs(&loaded.names, report)?;
        let loaded = loaded.with_addons(Mode::Use)?;
        summary.planned = summary.started.elapsed();
        let Some(first) = outputs.first() else {
            return Ok(summary);
        };
        // Open.
        let base = self.find_base(&project, report)?;
        let drafts = Drafts::beside(first, self.force)?;
        let exporter = Exporter::new(&base, &outputs, &self.export, &drafts)?;
        let purpose = exporter.purpose(!self.no_provenance);
        let OpenBase { facts, mut copy } = disk::open(&base, &self.disk, &purpose, report)?;
        // Plan.
        let planned = loaded.plan(BaseFacts::Known(&facts))?;
        // Resolve.
        let obstacle = self.disk.obstacle_to_packages(&facts);
        let resolved =
            copy.with_files(|fs| loaded.resolve(planned, Some(BaseFiles { fs, obstacle })))??;
        // Write, one disk at a time.
        let disks = copy.write(
            resolved.undo.as_ref(),
            &resolved.plans,
            &loaded.names,
            report,
        )?;
        // Export.
        let exported = exporter.export(disks, report)?;
        resolved.check_sources_unchanged()?;
        summary.written = summary.started.elapsed();
        // Provenance.
        if !self.no_provenance {
            summary.measured = provenance::draft(&base, &resolved, &exported, &drafts, report)?;
        }
        // Publish. An earlier image's provenance goes even if there is no new one.
        let companions = Vec::from_iter(outputs.iter().flat_map(|it| provenance::files(it)));
        drafts.publish(&exported.drafts(), &companions, report)?;
        loaded.remember(&resolved.nodes);
        loaded.tell_what_new_images_lose(&resolved.nodes);
        summary.shared = exported.shared;
        Ok(summary.listing(&resolved, outputs))
    }

    /// The nodes' names, once nothing is wrong with the spec. It needs no base, and writes nothing.
    pub fn check_spec(&self, report: &dyn Reporter) -> Result<Vec<String>> {
        let project = Project::open(&self.inputs, report)?;
        let loaded = self.selection.load(&project, BaseFacts::Unknown, report)?;
        Ok(loaded.names)
    }

    /// Each node's image, once nothing stands in the way of it or of its provenance. Writes nothing.
    pub fn checked_outputs(&self, names: &[String], report: &dyn Reporter) -> Result<Vec<PathBuf>> {
        let extension = format!(".{}", self.format.unwrap_or(QCOW2).name);
        let outputs = self.selection.outputs(names, &self.output, &extension);
        publish::unfinished::tell(&outputs, report);
        for output in &outputs {
            self.export.check(output)?;
            publish::check_file(output, self.force)?;
            for file in provenance::files(output)
                .iter()
                .filter(|_| !self.no_provenance)
            {
                publish::check_file(file, true)?;
            }
        }
        Ok(outputs)
    }

    fn find_base(&self, project: &Project, report: &dyn Reporter) -> Result<Base> {
        let path = self.base.file(project, Mode::Use, report)?;
        Base::examine(&path, self.base.allow_backing_file, report)
    }
}
