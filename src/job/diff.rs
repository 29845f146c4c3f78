//! `diff`: plans the nodes before and after a change, or reads two images. Nothing is downloaded or written.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use nodebake_core::cache::DigestCache;
use nodebake_core::error::{BadInput, did_you_mean, refuse};
use nodebake_core::facts::{BaseFacts, Facts, earlier};
use nodebake_core::plan::{Lines, OnChange};
use nodebake_core::platform::EngineName;
use nodebake_core::report::{Recorder, Reporter, Warning};
use nodebake_core::rootfs::ReadFs;
use nodebake_disk::{self as disk, Base};

use super::base::BaseSource;
use super::disk_flags::ReadOptions;
use super::revision::Revision;
use super::{
    BaseFiles, ClusterRun, Clusters, DownloadSource, Inputs, Loaded, Outcome, PackageSource,
    Project, Selection, Sources,
};
use crate::check::diff::{Comparer, Report, Side, read_image};
use crate::node::state::{ClusterHistory, State};
use crate::node::steps::{ARTIFACTS, PlannedNode};
use crate::spec::load::Secrets;

#[derive(Clone, clap::Args)]
#[group(skip)]
#[command(group = clap::ArgGroup::new("change").args(["images", "to", "to_spec", "since"]).required(true).multiple(true))]
pub struct Diff {
    /// Two disk images to compare, in place of a spec
    #[arg(value_name = "IMAGE", num_args = 2, conflicts_with_all = ["to", "to_spec", "since", "base", "node", "all"])]
    images: Vec<PathBuf>,

    /// A change to compare with, in the same form as --set (repeatable)
    #[arg(long, value_name = "PATH=VALUE")]
    to: Vec<String>,

    /// Another spec to compare with, under the same inventory, var files and --set
    #[arg(long, value_name = "SPEC")]
    to_spec: Option<PathBuf>,

    /// Compare the files at this git revision with those in the working tree
    #[arg(long, value_name = "REV")]
    since: Option<String>,

    /// Plan both sides on this disk image, as a bake would [default: none, as for an overlay]
    #[arg(long, value_name = "IMAGE")]
    base: Option<PathBuf>,

    /// Allow reading an image's backing file, which a thin image has
    #[arg(long)]
    allow_backing_file: bool,

    #[command(flatten)]
    reading: ReadOptions,

    #[command(flatten)]
    selection: Selection,

    #[command(flatten)]
    pub inputs: Inputs,
}

/// The open base on which both sides are planned.
#[derive(Clone, Copy)]
struct DiffBase<'a> {
    facts: &'a Facts,
    fs: &'a dyn ReadFs,
}

/// One cluster before and after the change.
struct Comparison<'a> {
    /// The cluster's name in the result.
    label: &'a str,
    /// This is `None` if the revision has no such spec.
    old: Option<&'a Project>,
    new: &'a Project,
    names: &'a [String],
    base_path: Option<&'a PathBuf>,
    base: Option<DiffBase<'a>>,
    comparer: Comparer<'a>,
    /// The warnings of planning go here, and are not shown.
    quiet: &'a dyn Reporter,
}

impl Diff {
    pub fn run(&self, clusters: &Clusters) -> Result<Outcome<Report>> {
        let report = clusters.report();
        if clusters.are_listed() && (self.to_spec.is_some() || !self.images.is_empty()) {
            refuse!("--each works only with --since or --to; leave out --each");
        }
        if let [old, new] = &self.images[..] {
            return self
                .compare_images(old, new, report)
                .map(Outcome::without_failures);
        }
        let first_spec =
            (clusters.all.iter()).find_map(|cluster| cluster.inputs.layers.spec.first());
        let first_spec = first_spec.cloned().unwrap_or_default();
        let revision = (self.since.as_ref())
            .map(|name| Revision::check_out(name, &first_spec, report.cancellation()))
            .transpose()?;
        let mut result = Report::default();
        let mut compare = |base: Option<DiffBase>| {
            clusters.attempt(|cluster| self.compare(cluster, revision.as_ref(), base, &mut result))
        };
        let compared = match &self.base {
            Some(path) => self.with_base(path, clusters, |base| compare(Some(base)))?,
            None => compare(None),
        };
        if let Some(revision) = &revision
            && clusters.are_listed()
        {
            self.add_deleted_clusters(clusters, revision, &mut result);
        }
        Ok(compared.map(|_| result))
    }

    fn compare_images(&self, old: &Path, new: &Path, report: &dyn Reporter) -> Result<Report> {
        let read = |path| {
            let image = Base::examine(path, self.allow_backing_file, report)?;
            disk::read(&image, self.reading.or(None), report, |engine| {
                let facts = engine.facts()?;
                engine.with_files(|fs| read_image(fs, &facts))?
            })
        };
        let comparer = Comparer {
            digests: &DigestCache::default(),
            context: 3,
            cancellation: report.cancellation(),
        };
        let mut result = Report::default();
        result.is_of_images = true;
        result.add("", "", comparer.images(read(old)?, read(new)?)?);
        Ok(result)
    }

    /// Does `work` on the base at `path`, as that was before any bake.
    fn with_base<T>(
        &self,
        path: &Path,
        clusters: &Clusters,
        work: impl FnOnce(DiffBase) -> T,
    ) -> Result<T> {
        let report = clusters.report();
        let engine = (clusters.all.iter())
            .filter_map(|cluster| cluster.inputs.layers.load(&Recorder::within(report)).ok())
            .filter_map(|spec| spec.engine)
            .find(|engine| *engine == EngineName::Guestfs);
        let base = Base::examine(path, self.allow_backing_file, report)?;
        disk::read(&base, self.reading.or(engine), report, |engine| {
            let facts = engine.facts()?;
            engine.with_files(|fs| {
                let unbaked = earlier::unbaked(fs, facts.record.as_ref(), facts.os)?;
                Ok(work(DiffBase {
                    facts: &facts,
                    fs: &unbaked,
                }))
            })?
        })
    }

    /// Reports the nodes of the specs that were deleted since the revision, as a shell glob for
    /// `--each` cannot match those specs.
    fn add_deleted_clusters(&self, clusters: &Clusters, revision: &Revision, result: &mut Report) {
        let specs: Vec<&Path> = clusters.all.iter().filter_map(ClusterRun::spec).collect();
        for spec in revision.deleted_beside(&specs) {
            let mut inputs = self.inputs.clone();
            move_to(revision, &mut inputs);
            inputs.layers.spec.insert(0, spec);
            inputs.layers.is_listed = true;
            inputs.layers.strict = false;
            // A deleted file that is not a cluster's spec is ignored.
            let Ok(project) = Project::open(
                &inputs,
                Secrets::NotNeeded,
                &Recorder::within(clusters.report()),
            ) else {
                continue;
            };
            let name = project.cluster.spec.cluster.name.to_string();
            let is_renamed = clusters.all.iter().any(|cluster| cluster.label() == name);
            let nodes = project
                .nodes(&project.names(), BaseFacts::NoBase)
                .unwrap_or_default();
            if !is_renamed {
                for node in &nodes {
                    result.add(&name, node.name, Comparer::removed(node));
                }
            }
        }
    }

    /// Returns the old project and the new. There is no old one if the revision has no such spec.
    fn projects(
        &self,
        cluster: &ClusterRun,
        revision: Option<&Revision>,
    ) -> Result<(Option<Project>, Project)> {
        let quiet = &Recorder::within(cluster.report());
        let mut old = cluster.inputs.clone();
        let mut new = cluster.inputs.clone();
        if let Some(spec) = &self.to_spec {
            new.layers.spec = vec![spec.clone()];
        }
        new.layers.set.extend(self.to.clone());
        old.layers.spec = old.layers.files()?;
        old.layers.strict = false;
        // Both sides read one state, or every certificate would differ.
        let here = Project::open(&cluster.inputs, Secrets::NotNeeded, quiet)?;
        old.state.state = Some(here.store.dir().to_owned());
        new.state.state = Some(here.store.dir().to_owned());
        let new = Project::open(&new, Secrets::NotNeeded, cluster.report())?;
        let Some(revision) = revision else {
            return Ok((Some(here), new));
        };
        move_to(revision, &mut old);
        let main_file = old.layers.spec.first().or(old.layers.inventory.as_ref());
        let is_there = main_file.is_none_or(|file| file.exists());
        old.layers.spec.retain(|layer| layer.exists());
        let old = is_there.then(|| Project::open(&old, Secrets::NotNeeded, quiet));
        Ok((old.transpose()?, new))
    }

    /// Returns the chosen nodes, among those that either side has.
    fn names(&self, old: Option<&Project>, new: &Project) -> Result<Vec<String>> {
        let known: BTreeSet<_> = old
            .into_iter()
            .chain([new])
            .flat_map(Project::names)
            .collect();
        match &self.selection.one.node {
            Some(name) if known.contains(name) => Ok(vec![name.clone()]),
            Some(name) => {
                let hint = did_you_mean(name, known.iter().map(String::as_str));
                let message = format!("there is no node `{name}`{hint}");
                Err(new.cluster.spec.fault(&["nodes"], message))
            }
            None => self.selection.some_of(known.into_iter().collect()),
        }
    }

    fn compare(
        &self,
        cluster: &ClusterRun,
        revision: Option<&Revision>,
        base: Option<DiffBase>,
        result: &mut Report,
    ) -> Result<()> {
        let (old, new) = self.projects(cluster, revision)?;
        let report = cluster.report();
        let quiet = &Recorder::within(report);
        let names = self.names(old.as_ref(), &new)?;
        let is_one_node = names.len() == 1 && cluster.name().is_none();
        let comparison = Comparison {
            label: cluster.label(),
            old: old.as_ref(),
            new: &new,
            names: &names,
            base_path: self.base.as_ref(),
            base,
            comparer: Comparer {
                digests: &new.digests,
                context: if is_one_node { 3 } else { 1 },
                cancellation: report.cancellation(),
            },
            quiet,
        };
        match comparison.add_changes(true, result) {
            Err(error) if error.is::<BadInput>() => {
                comparison.add_changes(false, result)?;
                let cause = nodebake_core::error::messages(&error).into_iter().next();
                report.warn(Warning::new(
                    "artifacts",
                    "the local artifacts do not fit both specs, so only their paths are compared",
                    format!("a bake would report this: {}", cause.unwrap_or_default()),
                ));
            }
            added => added?,
        }
        report.warnings().check()
    }
}

impl<'a> Comparison<'a> {
    /// Adds every node's changes to `result`, or none if any node cannot be compared. A failure
    /// without artifacts is final, so it adds why the new spec is invalid.
    fn add_changes(&self, has_artifacts: bool, result: &mut Report) -> Result<()> {
        let load = |project| self.load(project, has_artifacts);
        let mut old = self.old.map(load).transpose()?;
        let mut state = old.as_mut().map(Loaded::take_state).unwrap_or_default();
        let before = match &old {
            Some(loaded) => sides(loaded, self.base, has_artifacts, &mut state)?,
            None => BTreeMap::new(),
        };
        let memory = self
            .old
            .map(|old| memory_of(old, self.base, &before))
            .unwrap_or_default();
        let changes = load(self.new).and_then(|loaded| {
            let after = sides(&loaded, self.base, has_artifacts, &mut state)?;
            (self.names.iter().map(String::as_str))
                .map(|name| {
                    self.comparer
                        .node(before.get(name), after.get(name), &memory)
                })
                .collect::<Result<Vec<_>>>()
        });
        if let Err(error) = &changes
            && !has_artifacts
            && error.is::<BadInput>()
            && let Some((name, old)) = before.first_key_value()
            && let Ok(node) = self.new.cluster.node(name, BaseFacts::NoBase)
        {
            let faults = Comparer::faults(&old.planned.node, &node, error);
            result.add(self.label, name, faults.into());
        }
        for (name, changes) in self.names.iter().zip(changes?) {
            result.add(self.label, name, changes);
        }
        Ok(())
    }

    /// Loads those of the chosen nodes that `project` has.
    fn load(&self, project: &'a Project, has_artifacts: bool) -> Result<Loaded<'a>> {
        let own: BTreeSet<_> = project.names().into_iter().collect();
        let chosen = self.names.iter().filter(|name| own.contains(*name));
        let mut loaded = Loaded::new(project, chosen.cloned().collect(), self.quiet)?;
        if let Some(path) = self.base_path {
            loaded = loaded.on_base(&BaseSource::File(path.clone()))?;
        }
        Ok(if has_artifacts {
            loaded
        } else {
            loaded.without_artifacts()
        })
    }
}

/// Makes `inputs` name their files as they were at the revision.
fn move_to(revision: &Revision, inputs: &mut Inputs) {
    let layers = &mut inputs.layers;
    let paths = layers
        .spec
        .iter_mut()
        .chain(&mut layers.inventory)
        .chain(&mut layers.var_files);
    for path in paths
        .chain(&mut inputs.templates)
        .chain(&mut inputs.fetch.lock)
    {
        *path = revision.path(path);
    }
}

/// What the state would remember once every node of `project` was made.
fn memory_of(
    project: &Project,
    base: Option<DiffBase>,
    planned: &BTreeMap<&str, Side>,
) -> ClusterHistory {
    let facts = base.map_or(BaseFacts::NoBase, |base| BaseFacts::Known(base.facts));
    let names = project.names();
    let nodes: Vec<_> = names
        .iter()
        .filter_map(|name| project.cluster.node(name, facts).ok())
        .collect();
    // Only a node that has been planned has the etcd of the spec's own archives.
    let nodes = nodes.iter().map(|node| match planned.get(node.name) {
        Some(side) => &side.planned.node,
        None => node,
    });
    ClusterHistory::default().after(&project.cluster, nodes)
}

/// Returns one side of the comparison for each node, by its name.
fn sides<'a>(
    loaded: &'a Loaded,
    base: Option<DiffBase<'a>>,
    has_artifacts: bool,
    state: &mut State,
) -> Result<BTreeMap<&'a str, Side<'a>>> {
    let mut sides = BTreeMap::new();
    loaded.issue_into(state)?;
    let sources = Sources {
        base: base.map_or(BaseFacts::NoBase, |base| BaseFacts::Known(base.facts)),
        state: Some(state),
        packages: match base {
            Some(DiffBase { fs, .. }) => PackageSource::Locked(BaseFiles { fs, obstacle: None }),
            None => PackageSource::Guessed,
        },
        downloads: DownloadSource::Pins,
    };
    for mut planned in loaded.plan(sources)? {
        if !has_artifacts {
            note_local_artifacts(&mut planned);
        }
        let fs = base.map(|base| base.fs);
        sides.insert(planned.node.name, Side { planned, fs });
    }
    Ok(sides)
}

/// Lists the paths of the local artifacts, which are all that is known of them.
fn note_local_artifacts(planned: &mut PlannedNode) {
    let node = &planned.node;
    let own = node.own_artifacts();
    let shared = &node.cluster.spec.artifacts;
    let binaries = own
        .and_then(|own| own.binaries.as_ref())
        .or(shared.binaries.as_ref());
    let images = own
        .and_then(|own| own.images.as_ref())
        .or(shared.images.as_ref());
    let paths = binaries
        .into_iter()
        .chain(images.into_iter().flat_map(|paths| paths.iter()));
    let version = node.version.to_string();
    let lines = Lines::of(paths.map(|path| path.to_string_lossy().replace("{version}", &version)));
    planned
        .outline
        .set(ARTIFACTS, "local artifacts", OnChange::NOTHING, Some(lines));
}
