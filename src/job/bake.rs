//! `bake`: nodes as disk images.

use std::path::PathBuf;

use anyhow::Result;

use super::{Inputs, Project, Selection, Summary};
use crate::disk::{self, Base, DiskOptions, OpenBase};
use crate::export::{ExportOptions, Exporter, OutputFormat, QCOW2};
use crate::provenance;
use crate::publish::{self, Drafts};
use crate::report::Reporter;

#[derive(Clone, Debug, Default, clap::Args)]
#[group(skip)]
pub struct Bake {
    /// The disk image to start from, in raw, qcow2, vmdk or vhdx; it is never written [default: the spec's `base`]
    #[arg(long, value_name = "IMAGE")]
    pub base: Option<PathBuf>,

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

    /// Let the base refer to other files, such as a qcow2 backing file or VMDK extents
    #[arg(long)]
    pub allow_backing_file: bool,

    #[command(flatten)]
    pub selection: Selection,

    #[command(flatten)]
    pub inputs: Inputs,
}

impl Bake {
    pub fn run(&self, report: &dyn Reporter) -> Result<Summary> {
        let mut summary = Summary::start();
        // Load.
        let (project, names) = self.load(report)?;
        let outputs = self.checked_outputs(&names)?;
        summary.planned = summary.started.elapsed();
        let Some(first) = outputs.first() else {
            return Ok(summary);
        };
        // Open.
        let base = self.find_base(&project, report)?;
        let drafts = Drafts::beside(first, self.force)?;
        let exporter = Exporter::new(&base, &outputs, &self.export, &drafts)?;
        let purpose = exporter.purpose(!self.no_provenance);
        let OpenBase { facts, copy } = disk::open(&base, &self.disk, &purpose, report)?;
        // Plan, and resolve.
        let planned = project.plan(&names, Some(&facts), report)?;
        let resolved = project.resolve(planned, report)?;
        let (nodes, plans) = (&resolved.nodes, &resolved.plans);
        // Write, and export.
        let disks = copy.write(plans, &names, report)?;
        let exported = exporter.export(disks, report)?;
        summary.written = summary.started.elapsed();
        // Provenance.
        if !self.no_provenance {
            summary.digests = provenance::draft(&base, nodes, plans, &exported, &drafts, report)?;
        }
        // Publish. An earlier image's records go even if there are no new ones.
        let records = Vec::from_iter(outputs.iter().flat_map(|it| provenance::files(it)));
        drafts.publish(&exported.drafts(), &records, report)?;
        summary.list(&names, &outputs, plans);
        summary.shared = exported.shared;
        Ok(summary)
    }

    /// Finds the nodes and what is wrong with the spec, without the base and without writing anything.
    pub fn load(&self, report: &dyn Reporter) -> Result<(Project, Vec<String>)> {
        let project = Project::open(&self.inputs, report)?;
        let names = self.selection.names(&project)?;
        project.check_without_base(&names, report)?;
        Ok((project, names))
    }

    /// Each node's image, once nothing stands in the way of it or of its records. Writes nothing.
    pub fn checked_outputs(&self, names: &[String]) -> Result<Vec<PathBuf>> {
        let extension = format!(".{}", self.format.unwrap_or(QCOW2).name);
        let outputs = self.selection.outputs(names, &self.output, &extension);
        for output in &outputs {
            self.export.check(output)?;
            publish::check_file(output, self.force)?;
            let records = provenance::files(output);
            for record in records.iter().filter(|_| !self.no_provenance) {
                publish::check_file(record, true)?;
            }
        }
        Ok(outputs)
    }

    fn find_base(&self, project: &Project, report: &dyn Reporter) -> Result<Base> {
        let path = self.base.clone().map_or_else(|| project.base(report), Ok)?;
        Base::examine(&path, self.allow_backing_file, report.cancellation())
    }
}
