//! `bake`: nodes as disk images.
//!
//! ```text
//! load ─► open ─► plan ─► resolve ─► write ─► export ─► provenance ─► publish
//! ```
//!
//! [`Bake::run`] loads every cluster first and publishes last. In between, [`BaseBake::run`] runs
//! the other six stages once for each base.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Error, Result};
use nodebake_core::cache::PreparedCache;
use nodebake_core::error::{self, refuse};
use nodebake_core::facts::{BaseFacts, Facts};
use nodebake_core::platform::EngineName;
use nodebake_core::publish::Drafts;
use nodebake_core::report::{Cancellation, Reporter};
use nodebake_disk::export::{ExportOptions, Exported, Exporter, Machine, OutputFormat, QCOW2};
use nodebake_disk::{
    self as disk, Base, DiskOptions, OpenBase, Owner, Prepared, Purpose, WrittenDisk,
};

use super::batch::{Batch, DraftedBatch, Job, NodeGroup};
use super::export::check_outputs;
use super::{
    BaseChoice, BaseFiles, ClusterRun, Clusters, FailedClusters, Inputs, Loaded, Outcome, Project,
    Selection, Summary, provenance,
};
use crate::fetch::CacheMode;
use crate::node::provider::Platform;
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

/// The stages that need a base, for the groups of nodes that share it.
struct BaseBake<'a, 'b> {
    options: &'b Bake,
    base: &'b Base,
    groups: &'b [&'a NodeGroup<'a>],
    /// The groups have one engine and one cache of digests, so the first speaks for all.
    first: &'a NodeGroup<'a>,
    report: &'b dyn Reporter,
}

/// What came of baking some groups together. A cluster that cannot be planned fails alone, and
/// there is no batch if every cluster did.
type Attempt<'a> = Outcome<Result<Option<DraftedBatch<'a>>, BatchError>>;

/// Why a whole batch failed.
enum BatchError {
    /// The base could not be opened, so no cluster would fare better alone.
    Opening(Error),
    /// A later stage failed, perhaps by the fault of one cluster.
    Writing(Error),
}

impl Bake {
    pub fn run(&self, clusters: &Clusters) -> Result<Outcome<Summary>> {
        let mut summary = Summary::start();
        let selection = self.selection.among(clusters)?;
        let report = clusters.report();
        let mut failed = FailedClusters::default();

        // Load.
        let projects = failed.merge(clusters.attempt(|cluster| {
            let project = Project::open(&cluster.inputs, Secrets::Read, cluster.report())?;
            Ok((cluster, project))
        }));
        let groups = projects
            .iter()
            .map(|(cluster, project)| cluster.attempt(|| self.load(cluster, project, &selection)));
        let groups = failed.merge(groups.collect::<Outcome<Vec<_>>>());
        summary.planned = summary.started.elapsed();

        // Open, plan, resolve, write, export and provenance, on one base after another.
        let mut batches = Vec::new();
        for mut sharing in by_base(groups.iter().flatten()) {
            sharing.retain(|group| !failed.contains(group.cluster));
            batches.extend(failed.merge(self.bake_together_or_apart(&sharing, report)));
        }
        summary.written = summary.started.elapsed();

        // Publish.
        for batch in batches {
            batch.publish(&failed, &mut summary, report)?;
        }
        Ok(Outcome {
            done: summary,
            failed,
        })
    }

    /// Checks one cluster's nodes and outputs, and gets their add-ons and bases.
    fn load<'a>(
        &self,
        cluster: &'a ClusterRun<'a>,
        project: &'a Project,
        selection: &Selection,
    ) -> Result<Vec<NodeGroup<'a>>> {
        let report = cluster.report();
        let names = selection.names(project)?;
        let mut checked = Vec::new();
        for (base, names) in self.base.groups(project, &names, selection.all, report)? {
            let loaded = Loaded::checked(project, names, BaseFacts::Unknown, report)?;
            checked.push((base, loaded));
        }
        let own_options = Self {
            output: self
                .output
                .iter()
                .map(|path| cluster.within(path))
                .collect(),
            selection: selection.clone(),
            ..self.clone()
        };
        let outputs = own_options.checked_outputs(&names, report)?;
        let mut outputs: BTreeMap<_, _> = names.iter().map(String::as_str).zip(outputs).collect();
        for node in project.nodes(&names, BaseFacts::Unknown)? {
            if let Some((provider, paths)) = node.spec.provider.zip(outputs.get(node.name)) {
                let formats = Platform::of(provider).formats;
                let place = node.place(&["provider"]);
                self.export
                    .check_provider(paths, provider, formats, &place)?;
            }
        }
        let engine = self.disk.engine.or(project.cluster.spec.engine);
        let mut groups = Vec::new();
        for (base, loaded) in checked {
            let loaded = loaded.on_base(&base)?.with_addons(CacheMode::Use)?;
            let names = loaded.names.iter();
            groups.push(NodeGroup {
                cluster,
                outputs: names
                    .filter_map(|name| outputs.remove(name.as_str()))
                    .collect(),
                loaded,
                base: base.file(project, CacheMode::Use, report)?,
                engine: engine.unwrap_or(EngineName::Guestfs),
                facts: OnceCell::new(),
            });
        }
        Ok(groups)
    }

    /// Bakes `groups` as one batch. If writing that fails, each group is baked once more by itself,
    /// so that the cluster at fault fails alone.
    fn bake_together_or_apart<'a>(
        &self,
        groups: &[&'a NodeGroup<'a>],
        report: &dyn Reporter,
    ) -> Outcome<Vec<DraftedBatch<'a>>> {
        let together = self.bake_together(groups, report);
        let error = match &together.done {
            Err(BatchError::Writing(error))
                if groups.len() > 1 && !report.cancellation().is_cancelled() =>
            {
                error
            }
            _ => return blame(together, groups),
        };
        report.notice(&format!(
            "each cluster is now baked by itself, as together they failed: {error:#}"
        ));
        let mut failed = together.failed;
        let mut done = Vec::new();
        for alone in groups.chunks(1) {
            if !alone.iter().any(|group| failed.contains(group.cluster)) {
                done.extend(failed.merge(blame(self.bake_together(alone, report), alone)));
            }
        }
        Outcome { done, failed }
    }

    fn bake_together<'a>(
        &self,
        groups: &[&'a NodeGroup<'a>],
        report: &dyn Reporter,
    ) -> Attempt<'a> {
        let Some(&first) = groups.first() else {
            return Outcome::without_failures(Ok(None));
        };
        let digests = &first.loaded.project.digests;
        let stop_hashing = Cancellation::default();
        let base = Base::examine(&first.base, self.base.allow_backing_file, report);
        let attempt = base.and_then(|base| {
            let bake = BaseBake {
                options: self,
                base: &base,
                groups,
                first,
                report,
            };
            std::thread::scope(|scope| {
                // The base is hashed beside all else, and no longer than the bake lasts.
                if !self.no_provenance {
                    scope.spawn(|| base.measure(digests, &stop_hashing));
                }
                let attempt = bake.run();
                stop_hashing.cancel();
                attempt
            })
        });
        attempt.unwrap_or_else(|error| Outcome::without_failures(Err(BatchError::Opening(error))))
    }

    fn prepared_cache(&self) -> Option<PreparedCache> {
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

    /// Returns each node's output paths if nothing stands in the way of the images or of their
    /// provenance. It writes nothing.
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
            let path = |format: &OutputFormat| folder.join(format!("{name}.{}", format.name));
            formats.iter().map(path).collect()
        };
        let outputs = match (self.selection.all, &self.output[..]) {
            (false, files) => vec![files.to_vec()],
            (true, [folder]) => names.iter().map(|name| in_folder(folder, name)).collect(),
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
}

impl<'a> BaseBake<'a, '_> {
    /// The stages from open to provenance. The outer error says that the base could not be opened.
    fn run(&self) -> Result<Attempt<'a>> {
        // Open.
        let drafts = self.make_drafts()?;
        let mut opened = self.open(&drafts)?;
        let facts = self.first.facts.get_or_init(|| opened.facts.clone());

        // Plan, and resolve.
        let Outcome {
            done: batch,
            failed,
        } = self.plan_and_resolve(&mut opened, facts);
        if batch.is_empty() {
            return Ok(Outcome {
                done: Ok(None),
                failed,
            });
        }

        // Write, export, and provenance.
        let outputs = batch.outputs();
        let measures = !self.options.no_provenance;
        let exporter = Exporter::new(self.base, &outputs, &self.options.export, &drafts, measures);
        let room = exporter.check_room(&opened.copy.bare(), &added_bytes(&batch, facts));
        let exported = room.and_then(|()| {
            let exported = self
                .write(opened, facts, &batch)
                .and_then(|disks| exporter.export(disks, &machines(&batch, facts), self.report))
                .and_then(|exported| self.provenance(exported, &batch, &drafts));
            // All is read in place, so a file that has changed may be why the rest failed.
            let unchanged = self.base.check_unchanged();
            unchanged.and(batch.check_sources_unchanged()).and(exported)
        });
        let done = match exported {
            Ok(exported) => Ok(Some(DraftedBatch {
                batch,
                drafts,
                exported,
            })),
            Err(error) => Err(BatchError::Writing(error)),
        };
        Ok(Outcome { done, failed })
    }

    /// Makes the working directory: beside the image, or with `--each` beside the clusters' folders.
    fn make_drafts(&self) -> Result<Drafts> {
        let beside = match self.first.cluster.name() {
            Some(name) => self.options.output.first().map(|folder| folder.join(name)),
            None => self.first.outputs.concat().pop(),
        };
        Drafts::beside(&beside.context("there is no output")?, self.options.force)
    }

    fn disk_size(&self) -> u64 {
        self.options.disk.size.map_or(self.base.size, |size| size.0)
    }

    fn open(&self, drafts: &Drafts) -> Result<OpenBase<'_>> {
        let purpose = Purpose {
            engine: self.first.engine,
            size: self.disk_size(),
            work_dir: drafts.work_dir(),
            needs_layers: self.options.export.thin,
            lists_packages: !self.options.no_provenance,
        };
        let outputs = self.groups.iter().flat_map(|group| group.outputs.clone());
        let outputs: Vec<_> = outputs.collect();
        Exporter::check(self.base, purpose.size, &outputs, &self.options.export)?;
        disk::open(self.base, &purpose, self.report)
    }

    /// One cluster is resolved before the next is planned, as its state may be locked in between.
    fn plan_and_resolve(&self, opened: &mut OpenBase, facts: &'a Facts) -> Outcome<Batch<'a>> {
        let obstacle = disk::obstacle_to_packages(self.first.engine, facts);
        let mut outcome = Outcome::without_failures(Batch::default());
        for &group in self.groups {
            if outcome.failed.contains(group.cluster) {
                continue;
            }
            let resolved = group.cluster.attempt(|| {
                let issued = group.loaded.plan(BaseFacts::Known(facts))?;
                (opened.copy).with_files(|fs| {
                    group
                        .loaded
                        .resolve(issued, Some(BaseFiles { fs, obstacle }))
                })?
            });
            match resolved {
                Ok(resolved) => outcome.done.add(group, resolved),
                Err(error) => outcome.failed.add(error),
            }
        }
        outcome
    }

    /// Each disk is written only when the exporter asks for it.
    fn write<'s>(
        &'s self,
        opened: OpenBase<'s>,
        facts: &Facts,
        batch: &'s Batch,
    ) -> Result<Box<dyn Iterator<Item = Result<WrittenDisk>> + 's>> {
        let cache = self.options.prepared_cache();
        let prepared = cache
            .filter(|_| facts.record.is_none())
            .map(|cache| Prepared {
                cache,
                base: self.base,
                size: self.disk_size(),
                digests: &self.first.loaded.project.digests,
                sources: &batch.sources,
            });
        let disks = batch.jobs_with_clusters().map(|(job, cluster)| {
            let owner = Owner {
                node: job.node.name,
                site: cluster.name(),
            };
            (&job.plan, owner)
        });
        opened.copy.write_each(batch.undo.as_ref(), disks, prepared)
    }

    fn provenance(&self, exported: Exported, batch: &Batch, drafts: &Drafts) -> Result<Exported> {
        if !self.options.no_provenance {
            let digests = &self.first.loaded.project.digests;
            let measure = self.base.measure(digests, self.report.cancellation())?;
            let made: Vec<_> = batch.jobs().map(Job::made).collect();
            let base = (self.base, measure);
            provenance::draft(base, &made, &batch.sources, &exported, drafts, self.report)?;
        }
        Ok(exported)
    }
}

/// Gathers the groups that have the same base and engine.
fn by_base<'a>(groups: impl Iterator<Item = &'a NodeGroup<'a>>) -> Vec<Vec<&'a NodeGroup<'a>>> {
    let mut by_base = BTreeMap::<_, Vec<_>>::new();
    for group in groups {
        let key = (&group.base, group.engine);
        by_base.entry(key).or_default().push(group);
    }
    by_base.into_values().collect()
}

/// Turns the error of a whole batch into an error of each cluster in it.
fn blame<'a>(attempt: Attempt<'a>, groups: &[&NodeGroup]) -> Outcome<Vec<DraftedBatch<'a>>> {
    let mut outcome = Outcome {
        done: Vec::new(),
        failed: attempt.failed,
    };
    match (attempt.done, groups) {
        (Ok(batch), _) => outcome.done.extend(batch),
        (Err(BatchError::Opening(error) | BatchError::Writing(error)), [only]) => {
            outcome.failed.add(only.cluster.share_of(error));
        }
        (Err(BatchError::Opening(error) | BatchError::Writing(error)), _) => {
            for group in groups {
                outcome
                    .failed
                    .add(group.cluster.share_of(error::copy(&error)));
            }
        }
    }
    outcome
}

/// How many bytes each job adds to the base. A baked base has the files already.
fn added_bytes(batch: &Batch, facts: &Facts) -> Vec<u64> {
    let added = |job: &Job| {
        let files = job.plan.host_files().filter(|_| facts.record.is_none());
        files.map(|file| file.size).sum()
    };
    batch.jobs().map(added).collect()
}

/// The virtual machine that each job's image describes.
fn machines(batch: &Batch, facts: &Facts) -> Vec<Machine> {
    let machine = |job: &Job| Machine {
        arch: job.node.arch,
        kubernetes: Some(job.node.version.to_string()),
        ..Machine::of(facts)
    };
    batch.jobs().map(machine).collect()
}
