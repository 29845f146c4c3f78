//! `export`: a baked image in other formats.

use std::path::PathBuf;

use anyhow::Result;
use nodebake_core::cache::DigestCache;
use nodebake_core::compress;
use nodebake_core::facts::Facts;
use nodebake_core::plan::FileKind;
use nodebake_core::platform::Provider;
use nodebake_core::publish::{self, Drafts};
use nodebake_core::report::Reporter;
use nodebake_disk::export::{ExportOptions, Exported, Exporter, Machine};
use nodebake_disk::{self as disk, Base, WrittenDisk};

use super::Summary;
use super::disk_flags::{ReadOptions, compress_help};
use super::summary::Output;
use crate::fetch::FetchOptions;
use crate::job::provenance::{self, Carried};
use crate::node::provider::Platform;

#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
pub struct Export {
    /// A baked disk image
    pub image: PathBuf,

    /// A new image, whose extension picks its format (repeatable)
    #[arg(short, long, value_name = "PATH", required = true)]
    pub output: Vec<PathBuf>,

    #[arg(long, help = compress_help())]
    pub compress: bool,

    /// Replace an existing output
    #[arg(long)]
    pub force: bool,

    /// Write no checksum file, manifest, SBOM or statement beside the new images
    #[arg(long)]
    pub no_provenance: bool,

    /// Allow reading the files that the image refers to, such as a thin image's backing file
    #[arg(long)]
    pub allow_backing_file: bool,

    #[command(flatten)]
    pub reading: ReadOptions,
}

impl Export {
    pub fn run(&self, report: &dyn Reporter) -> Result<Summary> {
        let mut summary = Summary::start();
        let options = ExportOptions {
            compress: self.compress,
            ..Default::default()
        };
        let has_provenance = !self.no_provenance;
        check_outputs(&self.output, &options, self.force, has_provenance, report)?;
        let Some(first) = self.output.first() else {
            return Ok(summary);
        };
        publish::unfinished::check(&self.image)?;
        let image = Base::examine(&self.image, self.allow_backing_file, report)?;
        let drafts = Drafts::beside(first, self.force)?;
        let outputs = [self.output.clone()];
        Exporter::check(&image, image.size, &outputs, &options)?;
        let exporter = Exporter::new(&image, &outputs, &options, &drafts, has_provenance);
        let carried = has_provenance.then(|| Carried::beside(&self.image, report));
        let carried = carried.transpose()?;
        let facts = disk::read(&image, self.reading.or(None), report, |engine| {
            engine.facts()
        })?;
        let recorded_node = facts
            .record
            .as_ref()
            .and_then(|record| record.node.as_ref());
        if let Some(provider) = recorded_node.and_then(|node| node.provider) {
            self.check_provider(provider, &options)?;
        }
        let holds_secrets = may_hold_secrets(&facts);
        let disk = WrittenDisk {
            node: 0,
            kind: 0,
            shared_layers: [0; 2],
            view: disk::unchanged(&image, drafts.work_dir(), report)?,
            holds_secrets,
            packages: None,
        };
        let machines = [Machine::of(&facts)];
        exporter.check_room(&disk.view, &[0], &machines)?;
        let exported = while_checking(carried.as_ref(), &image, report, || {
            exporter.export([Ok(disk)].into_iter(), &machines, report)
        })?;
        summary.written = summary.started.elapsed();
        if let Some(carried) = &carried {
            carried.draft(&exported, &drafts, report)?;
        }
        image.check_unchanged()?;
        let companions = provenance::companions(&outputs);
        drafts.publish(&exported.drafts(), &companions, report)?;
        summary.measured = exported.measured;
        summary
            .outputs
            .extend(self.output.iter().map(|path| Output {
                cluster: recorded_node.map(|node| node.cluster.clone()),
                node: carried.as_ref().and_then(Carried::node).unwrap_or_default(),
                path: path.clone(),
                holds_secrets,
                steps: Vec::new(),
            }));
        Ok(summary)
    }

    /// Checks the outputs' formats against the provider that the image was baked for.
    fn check_provider(&self, provider: Provider, options: &ExportOptions) -> Result<()> {
        let formats = Platform::of(provider).formats;
        let place = self.image.display().to_string();
        options.check_provider(&self.output, provider, formats, &place)
    }
}

/// Whether the image may hold secrets. A download or a copy may have lost the image's file mode, so
/// the record decides. An image with no record is assumed to hold secrets.
fn may_hold_secrets(facts: &Facts) -> bool {
    (facts.record.as_ref()).is_none_or(|record| {
        record
            .files
            .values()
            .any(|file| file.kind == FileKind::Secret)
    })
}

/// Runs `export` while it checks that the `carried` provenance describes the image.
///
/// Hashing the image takes as long as the quickest exports do, and cannot be split. So it has a
/// processor to itself from the start, and compression has the others.
fn while_checking(
    carried: Option<&Carried>,
    image: &Base,
    report: &dyn Reporter,
    export: impl FnOnce() -> Result<Exported>,
) -> Result<Exported> {
    let cache = FetchOptions::default().cache_dir().ok();
    let digests = DigestCache::within(cache, Default::default());
    let cancellation = report.cancellation();
    let mut checked = Ok(());
    let exported = compress::processors()?.in_place_scope(|scope| {
        scope.spawn(|_| {
            checked = carried
                .map_or(Ok(()), |carried| {
                    carried.check(image, &digests, cancellation)
                })
                .inspect_err(|_| cancellation.cancel())
        });
        export()
    });
    checked.and(exported)
}

/// Fails if these images or their provenance cannot be written.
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
        if has_provenance {
            for file in &provenance::files(output) {
                publish::check_file(file, true)?;
            }
        }
    }
    Ok(())
}
