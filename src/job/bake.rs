//! `bake`: nodes as disk images.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::{Context, Result};
use nodebake_core::cache::PreparedCache;
use nodebake_core::error::{self, refuse};
use nodebake_core::facts::{BaseFacts, Facts};
use nodebake_core::plan::Plan;
use nodebake_core::platform::EngineName;
use nodebake_core::publish::Drafts;
use nodebake_core::report::{Cancellation, Reporter};
use nodebake_disk::export::{ExportOptions, Exported, Exporter, Machine, OutputFormat, QCOW2};
use nodebake_disk::{self as disk, Base, DiskOptions, OpenBase, Owner, Prepared, Purpose};

use super::base::BaseSource;
use super::export::check_outputs;
use super::{BaseChoice, BaseFiles, Inputs, Loaded, Project, Selection, Site, Sites, Summary};
use crate::fetch::Mode;
use crate::fetch::resolve::Resolved;
use crate::job::provenance;
use crate::node::provider::Platform;
use crate::spec::load::Secrets;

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

/// Those nodes of one cluster that have one base.
struct Order<'a> {
    site: &'a Site<'a>,
    loaded: Loaded<'a>,
    /// Those of each node.
    outputs: Vec<Vec<PathBuf>>,
    base: PathBuf,
    engine: EngineName,
    facts: OnceCell<Facts>,
}

/// The images of one base, ready to be published.
struct Batch<'a> {
    /// `resolved` has their nodes, in this order.
    orders: Vec<&'a Order<'a>>,
    resolved: Resolved<'a>,
    drafts: Drafts,
    exported: Exported,
}

impl Bake {
    pub fn run(&self, sites: &Sites) -> Result<Summary> {
        let (mut summary, selection) = (Summary::start(), self.selection.among(sites)?);
        // Load.
        let projects =
            sites.attempt(|site| Project::open(&site.inputs, Secrets::Read, site.report()));
        let orders = projects
            .iter()
            .filter_map(|(site, project)| site.attempt(|| self.orders(site, project, &selection)));
        let orders = Vec::from_iter(orders.flatten());
        summary.planned = summary.started.elapsed();
        let mut by_base = BTreeMap::<_, Vec<_>>::new();
        orders
            .iter()
            .for_each(|it| by_base.entry((&it.base, it.engine)).or_default().push(it));
        let batches = Vec::from_iter(
            by_base
                .values()
                .flat_map(|orders| self.batches(orders, sites)),
        );
        summary.written = summary.started.elapsed();
        // Publish.
        batches
            .into_iter()
            .try_for_each(|batch| batch.publish(&mut summary, sites.report()))?;
        Ok(summary)
    }

    fn orders<'a>(
        &self,
        site: &'a Site<'a>,
        project: &'a Project,
        selection: &Selection,
    ) -> Result<Vec<Order<'a>>> {
        let report = site.report();
        let job = Self {
            output: self.output.iter().map(|it| site.within(it)).collect(),
            selection: selection.clone(),
            ..self.clone()
        };
        let (names, mut groups) = (selection.names(project)?, Vec::new());
        for (base, names) in self.base.groups(project, &names, selection.all, report)? {
            groups.push((
                base,
                Loaded::checked(project, names, BaseFacts::Unknown, report)?,
            ));
        }
        let mut outputs =
            BTreeMap::from_iter(names.iter().zip(job.checked_outputs(&names, report)?));
        for node in project.nodes(&names, BaseFacts::Unknown)? {
            if let Some((provider, outputs)) =
                node.spec.provider.zip(outputs.get(&node.name.to_owned()))
            {
                self.export.check_provider(
                    outputs,
                    provider,
                    Platform::of(provider).formats,
                    &node.place(&["provider"]),
                )?;
            }
        }
        let order = |(base, loaded): (BaseSource, Loaded<'a>)| {
            let loaded = loaded.on_base(&base)?.with_addons(Mode::Use)?;
            Ok(Order {
                site,
                outputs: loaded
                    .names
                    .iter()
                    .filter_map(|name| outputs.remove(name))
                    .collect(),
                loaded,
                base: base.file(project, Mode::Use, report)?,
                engine: self
                    .disk
                    .engine
                    .or(project.cluster.spec.engine)
                    .unwrap_or(EngineName::Guestfs),
                facts: OnceCell::new(),
            })
        };
        groups.into_iter().map(order).collect()
    }

    /// One for all of `orders`. If writing that fails, one for each, so that the cluster at fault fails alone.
    fn batches<'a>(&self, orders: &[&'a Order<'a>], sites: &Sites) -> Vec<Batch<'a>> {
        let orders = Vec::from_iter(orders.iter().copied().filter(|it| !it.site.has_failed()));
        let Some(first) = orders.first() else {
            return Vec::new();
        };
        let (unwanted, digests) = (Cancellation::default(), &first.loaded.project.digests);
        let baked = Base::examine(&first.base, self.base.allow_backing_file, sites.report())
            .and_then(|base| {
                std::thread::scope(|scope| {
                    // The base is hashed beside all else, and no longer than the bake lasts.
                    if !self.no_provenance {
                        scope.spawn(|| base.measure(digests, &unwanted));
                    }
                    let baked = self.bake(first, &orders, &base, sites);
                    unwanted.cancel();
                    baked
                })
            });
        match (baked, &orders[..]) {
            (Ok(batch), _) => return Vec::from_iter(batch),
            (Err(error), [one]) => _ = one.site.attempt(|| Err::<(), _>(error)),
            (Err(error), _)
                if first.facts.get().is_some() && !sites.report().cancellation().is_cancelled() =>
            {
                sites.report().notice(&format!(
                    "each cluster is now baked by itself, as together they failed: {error:#}"
                ));
                return orders
                    .iter()
                    .flat_map(|it| self.batches(&[it], sites))
                    .collect();
            }
            (Err(error), _) => orders
                .iter()
                .for_each(|it| _ = it.site.attempt(|| Err::<(), _>(error::copy(&error)))),
        }
        Vec::new()
    }

    /// `None` if each of `orders` has failed by itself.
    fn bake<'a>(
        &self,
        first: &'a Order,
        orders: &[&'a Order<'a>],
        base: &Base,
        sites: &Sites,
    ) -> Result<Option<Batch<'a>>> {
        // Open.
        let (report, digests) = (sites.report(), &first.loaded.project.digests);
        let beside = match sites.are_several {
            true => self
                .output
                .first()
                .map(|folder| folder.join(&first.site.name)),
            false => first.outputs.concat().pop(),
        };
        let drafts = Drafts::beside(&beside.context("there is no output")?, self.force)?;
        let purpose = Purpose {
            engine: first.engine,
            size: self.disk.size.map_or(base.size, |size| size.0),
            work_dir: drafts.work_dir(),
            needs_layers: self.export.thin,
            lists_packages: !self.no_provenance,
        };
        Exporter::check(base, purpose.size, &outputs_of(orders), &self.export)?;
        let OpenBase { facts, mut copy } = disk::open(base, &purpose, report)?;
        let (facts, mut resolved, mut orders) = (
            first.facts.get_or_init(|| facts),
            Resolved::default(),
            orders.to_vec(),
        );
        // Plan, and resolve.
        let obstacle = nodebake_disk::obstacle_to_packages(purpose.engine, facts);
        orders.retain(|Order { site, loaded, .. }| {
            let own = site.attempt(|| {
                let planned = loaded.plan(BaseFacts::Known(facts))?;
                copy.with_files(|fs| loaded.resolve(planned, Some(BaseFiles { fs, obstacle })))?
            });
            own.map(|it| resolved.append(it)).is_some()
        });
        if orders.is_empty() {
            return Ok(None);
        }
        let outputs = outputs_of(&orders);
        let exporter = Exporter::new(base, &outputs, &self.export, &drafts, !self.no_provenance);
        // A baked base has the files already.
        let added = |plan: &Plan| {
            plan.host_files()
                .filter(|_| facts.record.is_none())
                .map(|it| it.size)
                .sum()
        };
        exporter.check_room(
            &copy.bare(),
            &Vec::from_iter(resolved.plans.iter().map(added)),
        )?;
        // Write, one disk at a time.
        let cache = self.prepared_cache().filter(|_| facts.record.is_none());
        let prepared = cache.map(|cache| Prepared {
            cache,
            base,
            size: purpose.size,
            digests,
            sources: &resolved.digests,
        });
        let names = orders.iter().flat_map(|it| {
            it.loaded.names.iter().map(|node| Owner {
                node,
                site: sites.are_several.then_some(&it.site.name),
            })
        });
        let names = Vec::from_iter(names);
        let disks = copy.write(resolved.undo.as_ref(), &resolved.plans, &names, prepared);
        // Export.
        let machines = resolved.nodes.iter().map(|node| Machine {
            arch: node.arch,
            kubernetes: Some(node.version.to_string()),
            ..Machine::of(facts)
        });
        let exported =
            disks.and_then(|disks| exporter.export(disks, &Vec::from_iter(machines), report));
        // Provenance.
        let exported = exported.and_then(|exported| {
            if !self.no_provenance {
                let measure = base.measure(digests, report.cancellation())?;
                provenance::draft((base, measure), &resolved, &exported, &drafts, report)?;
            }
            Ok(exported)
        });
        // All is read in place, so a file that has changed may be why the rest failed.
        let exported = base
            .check_unchanged()
            .and(resolved.check_sources_unchanged())
            .and(exported)?;
        Ok(Some(Batch {
            orders,
            resolved,
            drafts,
            exported,
        }))
    }

    fn prepared_cache(&self) -> Option<PreparedCache> {
        let dir = self
            .inputs
            .fetch
            .cache_dir()
            .ok()
            .filter(|_| !self.disk.no_prepared)?;
        Some(PreparedCache::within(
            &dir,
            self.disk.cache_limit.map_or(10 << 30, |it| it.0),
        ))
    }

    /// The nodes' names, once nothing is wrong with the spec. It needs no base, and writes nothing.
    pub fn check_spec(&self, report: &dyn Reporter) -> Result<Vec<String>> {
        let project = Project::open(&self.inputs, Secrets::Read, report)?;
        let names = self.selection.names(&project)?;
        Ok(Loaded::checked(&project, names, BaseFacts::Unknown, report)?.names)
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
}

impl Batch<'_> {
    /// A cluster that has failed on another base gets no image.
    fn publish(self, summary: &mut Summary, report: &dyn Reporter) -> Result<()> {
        let good = Vec::from_iter(
            self.orders
                .iter()
                .copied()
                .filter(|it| !it.site.has_failed()),
        );
        let (outputs, mut drafts) = (outputs_of(&good), self.exported.drafts());
        let wanted = BTreeSet::from_iter(outputs.iter().flatten());
        if wanted.is_empty() {
            return Ok(());
        }
        drafts.retain(|it| it.is_shared || wanted.contains(&it.output));
        // An earlier image's provenance goes even if there is no new one.
        self.drafts
            .publish(&drafts, &provenance::companions(&outputs), report)?;
        let mut rest = self.resolved.made();
        for Order { site, loaded, .. } in &self.orders {
            let own: Vec<_> = rest.by_ref().take(loaded.names.len()).collect();
            if !site.has_failed() {
                loaded.remember(own.iter().copied());
                loaded.tell_what_new_images_lose(own.iter().map(|made| made.node));
            }
        }
        let made = Summary::start()
            .listing(&self.resolved, outputs_of(&self.orders))
            .outputs;
        summary
            .outputs
            .extend(made.into_iter().filter(|it| wanted.contains(&it.path)));
        summary.shared.extend(self.exported.shared);
        summary.measured.extend(self.exported.measured);
        Ok(())
    }
}

fn outputs_of(orders: &[&Order]) -> Vec<Vec<PathBuf>> {
    orders.iter().flat_map(|it| it.outputs.clone()).collect()
}
