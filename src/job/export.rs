//! `export`: a baked image in other formats.

use std::path::PathBuf;

use anyhow::Result;

use super::Summary;
use super::summary::Output;
use crate::disk::{self, Base, WrittenDisk};
use crate::export::{ExportOptions, Exporter, Machine};
use crate::plan::FileKind;
use crate::provenance::{self, Carried};
use crate::publish::{self, Drafts};
use crate::report::Reporter;

#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
pub struct Export {
    /// A baked disk image
    pub image: PathBuf,

    /// A new image, whose extension picks its format (repeatable)
    #[arg(short, long, value_name = "PATH", required = true)]
    pub output: Vec<PathBuf>,

    /// Compress each qcow2 and vmdk
    #[arg(long)]
    pub compress: bool,

    /// Replace an existing output
    #[arg(long)]
    pub force: bool,

    /// Write no checksum file, manifest or SBOM beside the new images
    #[arg(long)]
    pub no_provenance: bool,

    /// Read the files that the image refers to, as a thin one does
    #[arg(long)]
    pub allow_backing_file: bool,
}

impl Export {
    pub fn run(&self, report: &dyn Reporter) -> Result<Summary> {
        let mut summary = Summary::start();
        let options = ExportOptions {
            compress: self.compress,
            ..Default::default()
        };
        check_outputs(
            &self.output,
            &options,
            self.force,
            !self.no_provenance,
            report,
        )?;
        let Some(first) = self.output.first() else {
            return Ok(summary);
        };
        publish::unfinished::check(&self.image)?;
        let image = Base::examine(&self.image, self.allow_backing_file, report)?;
        let (drafts, outputs) = (Drafts::beside(first, self.force)?, [self.output.clone()]);
        let exporter = Exporter::new(&image, image.size, &outputs, &options, &drafts)?;
        let carried = (!self.no_provenance).then(|| Carried::beside(&self.image, report));
        let carried = carried.transpose()?;
        let facts = disk::read(&image, report, |engine| engine.facts())?;
        // A download or a copy may have lost the image's mode. With no record, nothing says that it is harmless.
        let holds_secrets = (facts.record.as_ref())
            .is_none_or(|it| it.files.values().any(|it| it.kind == FileKind::Secret));
        let disk = WrittenDisk {
            node: 0,
            kind: 0,
            view: disk::unchanged(&image, drafts.work_dir(), report)?,
            holds_secrets,
            packages: None,
        };
        let exporter = exporter.sparing_work_file();
        let exported = exporter.export([Ok(disk)].into_iter(), &[Machine::of(&facts)], report)?;
        summary.written = summary.started.elapsed();
        if let Some(carried) = &carried {
            summary.measured = carried.draft(&exported, &drafts, report)?;
        }
        image.check_unchanged()?;
        drafts.publish(
            &exported.drafts(),
            &provenance::companions(&outputs),
            report,
        )?;
        summary
            .outputs
            .extend(self.output.iter().map(|path| Output {
                node: carried.as_ref().and_then(Carried::node).unwrap_or_default(),
                path: path.clone(),
                holds_secrets,
                steps: Vec::new(),
            }));
        Ok(summary)
    }
}

/// Refuses whatever stands in the way of these images, or of their provenance.
pub fn check_outputs(
    outputs: &[PathBuf],
    options: &ExportOptions,
    force: bool,
    has_provenance: bool,
    report: &dyn Reporter,
) -> Result<()> {
    publish::unfinished::tell(outputs, report);
    options.check(outputs)?;
    for output in outputs {
        publish::check_file(output, force)?;
        for file in provenance::files(output).iter().filter(|_| has_provenance) {
            publish::check_file(file, true)?;
        }
    }
    Ok(())
}
