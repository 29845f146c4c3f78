//! `bake`: nodes as disk images.

use std::path::PathBuf;

use anyhow::Result;

use super::export::check_outputs;
use super::{BaseChoice, BaseFiles, Inputs, Project, Selection, Summary};
use crate::disk::{self, Base, DiskOptions, OpenBase};
use crate::error::refuse;
use crate::export::{ExportOptions, Exporter, Machine, OutputFormat, QCOW2};
use crate::facts::BaseFacts;
use crate::fetch::Mode;
use crate::provenance;
use crate::publish::Drafts;
use crate::report::Reporter;

#[derive(Clone, Debug, Default, clap::Args)]
#[group(skip)]
pub struct Bake {
    #[command(flatten)]
    pub base: BaseChoice,

    /// The new image, whose extension picks its format (repeatable); with --all, the folder for each NODE.qcow2
    #[arg(short, long, value_name = "PATH", required = true)]
    pub output: Vec<PathBuf>,

    /// With --all, the formats of the images, with commas between them [default: qcow2]
    #[arg(long, value_enum, ignore_case = true, value_delimiter = ',')]
    #[arg(requires = "all", conflicts_with = "node")]
    pub format: Vec<OutputFormat>,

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
        let Some(first) = outputs.iter().flatten().next() else {
            return Ok(summary);
        };
        // Open.
        let base = self.find_base(&project, report)?;
        let drafts = Drafts::beside(first, self.force)?;
        let size = self.disk.size.map_or(base.size, |size| size.0);
        let exporter = Exporter::new(&base, size, &outputs, &self.export, &drafts)?;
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
        let machines = resolved.nodes.iter().map(|node| Machine {
            arch: node.arch,
            kubernetes: Some(node.version.to_string()),
            ..Machine::of(&facts)
        });
        let exported = exporter.export(disks, &Vec::from_iter(machines), report)?;
        resolved.check_sources_unchanged()?;
        summary.written = summary.started.elapsed();
        // Provenance.
        if !self.no_provenance {
            summary.measured = provenance::draft(&base, &resolved, &exported, &drafts, report)?;
        }
        // Publish. An earlier image's provenance goes even if there is no new one.
        drafts.publish(
            &exported.drafts(),
            &provenance::companions(&outputs),
            report,
        )?;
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

    /// Each node's images, once nothing stands in the way of them or of their provenance. Writes nothing.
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
            Vec::from_iter(
                formats
                    .iter()
                    .map(|it| folder.join(format!("{name}.{}", it.name))),
            )
        };
        let outputs = match (self.selection.all, &self.output[..]) {
            (false, files) => vec![files.to_vec()],
            (true, [folder]) => Vec::from_iter(names.iter().map(|name| in_folder(folder, name))),
            (true, _) => refuse!("with --all, -o is one folder; list the formats in --format"),
        };
        check_outputs(
            &outputs.concat(),
            &self.export,
            self.force,
            !self.no_provenance,
            report,
        )?;
        Ok(outputs)
    }

    fn find_base(&self, project: &Project, report: &dyn Reporter) -> Result<Base> {
        let path = self.base.file(project, Mode::Use, report)?;
        Base::examine(&path, self.base.allow_backing_file, report)
    }
}
