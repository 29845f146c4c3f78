//! `diff`: plans the nodes before and after a change, or reads two images. Nothing is downloaded or written.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use nodebake_core::cache::DigestCache;
use nodebake_core::error::{BadInput, did_you_mean, refuse};
use nodebake_core::facts::{BaseFacts, Facts, earlier};
use nodebake_core::plan::{Lines, OnChange};
use nodebake_core::platform::EngineName;
use nodebake_core::report::{Recorder, Warning};
use nodebake_core::rootfs::ReadFs;
use nodebake_disk::{self as disk, Base, ReadOptions};

use super::base::BaseSource;
use super::revision::Revision;
use super::{Inputs, Loaded, Project, Selection, Site, Sites};
use crate::check::diff::{Comparer, Report, Side, read_image};
use crate::node::state::{Memory, State};
use crate::node::steps::{ARTIFACTS, Planned};
use crate::spec::load::Secrets;

#[derive(Clone, clap::Args)]
#[group(skip)]
#[command(group = clap::ArgGroup::new("change").args(["images", "to", "to_spec", "since"]).required(true).multiple(true))]
pub struct Diff {
    /// Two disk images to compare, in place of a spec
    #[arg(value_name = "IMAGE", num_args = 2, conflicts_with_all = ["to", "to_spec", "since", "base", "node", "all"])]
    images: Vec<PathBuf>,

    /// The change, as --set takes it (repeatable)
    #[arg(long, value_name = "PATH=VALUE")]
    to: Vec<String>,

    /// Another spec to compare with, under the same inventory, var files and --set
    #[arg(long, value_name = "SPEC")]
    to_spec: Option<PathBuf>,

    /// Compare the files as git has them at this revision with those that are here
    #[arg(long, value_name = "REV")]
    since: Option<String>,

    /// Plan both sides on this disk image, as a bake would [default: none, as for an overlay]
    #[arg(long, value_name = "IMAGE")]
    base: Option<PathBuf>,

    /// Follow an image's backing file, as a thin image needs
    #[arg(long)]
    allow_backing_file: bool,

    #[command(flatten)]
    reading: ReadOptions,

    #[command(flatten)]
    selection: Selection,

    #[command(flatten)]
    pub inputs: Inputs,
}

/// An open base.
type Open<'a> = Option<(&'a Facts, &'a dyn ReadFs)>;

impl Diff {
    pub fn run(&self, sites: &Sites) -> Result<Report> {
        let (mut result, report) = (Report::default(), sites.report());
        if sites.are_several && (self.to_spec.is_some() || !self.images.is_empty()) {
            refuse!("--each goes with --since or --to; leave it out");
        }
        let examine = |path| Base::examine(path, self.allow_backing_file, report);
        if let [old, new] = &self.images[..] {
            let read = |path| {
                disk::read(&examine(path)?, self.reading.or(None), report, |engine| {
                    let facts = engine.facts()?;
                    engine.with_files(|fs| read_image(fs, &facts))?
                })
            };
            let comparer = Comparer {
                digests: &DigestCache::default(),
                context: 3,
                cancellation: report.cancellation(),
            };
            result.is_of_images = true;
            result.add("", "", comparer.images(read(old)?, read(new)?)?);
            return Ok(result);
        }
        let file = sites
            .all
            .iter()
            .flat_map(|it| it.inputs.layers.spec.first())
            .next()
            .cloned()
            .unwrap_or_default();
        let revision = self
            .since
            .as_ref()
            .map(|it| Revision::check_out(it, &file, report.cancellation()))
            .transpose()?;
        let mut compare = |base: Open| {
            drop(sites.attempt(|site| self.compare(site, revision.as_ref(), base, &mut result)))
        };
        match &self.base {
            Some(path) => {
                let specs = sites
                    .all
                    .iter()
                    .filter_map(|site| site.inputs.layers.load(&Recorder::within(report)).ok());
                let engine = specs
                    .filter_map(|spec| spec.engine)
                    .find(|engine| *engine == EngineName::Guestfs);
                disk::read(&examine(path)?, self.reading.or(engine), report, |engine| {
                    let facts = engine.facts()?;
                    engine.with_files(|fs| {
                        let unbaked = earlier::unbaked(fs, facts.record.as_ref(), facts.os)?;
                        compare(Some((&facts, &unbaked)));
                        Ok(())
                    })?
                })?
            }
            None => compare(None),
        }
        if let Some(revision) = revision.as_ref().filter(|_| sites.are_several) {
            self.add_deleted_sites(sites, revision, &mut result);
        }

        Ok(result)
    }

    /// A shell's pattern for `--each` does not find a spec that has gone since the revision.
    fn add_deleted_sites(&self, sites: &Sites, revision: &Revision, result: &mut Report) {
        let specs: Vec<&Path> = sites.all.iter().map(|site| site.spec.as_path()).collect();
        for spec in revision.deleted_beside(&specs) {
            let mut inputs = self.inputs.clone();
            move_to(revision, &mut inputs);
            inputs.layers.spec.insert(0, spec);
            inputs.layers.is_site = true;
            inputs.layers.strict = false;
            // A deleted file that is no cluster's spec is of no account.
            let Ok(project) =
                Project::open(&inputs, Secrets::Spared, &Recorder::within(sites.report()))
            else {
                continue;
            };
            let cluster = project.cluster.spec.cluster.name.to_string();
            let is_renamed = sites.all.iter().any(|site| site.name == cluster);
            let nodes = project
                .nodes(&project.names(), BaseFacts::NoBase)
                .unwrap_or_default();
            for node in nodes.iter().filter(|_| !is_renamed) {
                result.add(&cluster, node.name, Comparer::removed(node));
            }
        }
    }

    /// The old one is `None` if the revision has no such spec.
    fn projects(
        &self,
        site: &Site,
        revision: Option<&Revision>,
    ) -> Result<(Option<Project>, Project)> {
        let (mut old, mut new, quiet) = (
            site.inputs.clone(),
            site.inputs.clone(),
            &Recorder::within(site.report()),
        );
        new.layers.spec = self.to_spec.clone().map_or(new.layers.spec, |it| vec![it]);
        new.layers.set.extend(self.to.clone());
        (old.layers.strict, old.layers.spec) = (false, old.layers.files()?);
        // Both sides read one state, or every certificate would differ.
        let here = Project::open(&site.inputs, Secrets::Spared, quiet)?;
        (old.state.state, new.state.state) = (
            Some(here.store.dir().to_owned()),
            Some(here.store.dir().to_owned()),
        );
        let new = Project::open(&new, Secrets::Spared, site.report())?;
        let Some(revision) = revision else {
            return Ok((Some(here), new));
        };
        move_to(revision, &mut old);
        let is_there = old
            .layers
            .spec
            .first()
            .or(old.layers.inventory.as_ref())
            .is_none_or(|it| it.exists());
        old.layers.spec.retain(|it| it.exists());
        Ok((
            is_there
                .then(|| Project::open(&old, Secrets::Spared, quiet))
                .transpose()?,
            new,
        ))
    }

    fn compare(
        &self,
        site: &Site,
        revision: Option<&Revision>,
        base: Open,
        result: &mut Report,
    ) -> Result<()> {
        let ((old, new), report, quiet) = (
            self.projects(site, revision)?,
            site.report(),
            &Recorder::within(site.report()),
        );
        let known = BTreeSet::from_iter(old.iter().chain([&new]).flat_map(Project::names));
        let names = match &self.selection.one.node {
            Some(name) if known.contains(name) => vec![name.clone()],
            Some(name) => {
                return Err(new.cluster.spec.fault(
                    &["nodes"],
                    format!(
                        "there is no node `{name}`{}",
                        did_you_mean(name, known.iter().map(String::as_str))
                    ),
                ));
            }
            None => self.selection.some_of(known.into_iter().collect())?,
        };
        let context = if names.len() == 1 && site.name.is_empty() {
            3
        } else {
            1
        };
        let comparer = Comparer {
            digests: &new.digests,
            context,
            cancellation: report.cancellation(),
        };
        let mut attempt = |has_artifacts: bool| {
            let load = |project| {
                let own = BTreeSet::from_iter(Project::names(project));
                let chosen = names.iter().filter(|it| own.contains(*it));
                let mut loaded = Loaded::new(project, chosen.cloned().collect(), quiet)?;
                if let Some(path) = &self.base {
                    loaded = loaded.on_base(&BaseSource::File(path.clone()))?;
                }
                anyhow::Ok(if has_artifacts {
                    loaded
                } else {
                    loaded.without_artifacts()
                })
            };
            let mut before = old.as_ref().map(load).transpose()?;
            let mut state = before.as_mut().map(Loaded::take_state).unwrap_or_default();
            let before = before
                .as_ref()
                .map(|it| sides(it, base, has_artifacts, &mut state))
                .transpose()?
                .unwrap_or_default();
            let memory = old
                .as_ref()
                .map(|old| memory_of(old, base))
                .unwrap_or_default();
            let changes = load(&new).and_then(|loaded| {
                let after = sides(&loaded, base, has_artifacts, &mut state)?;
                names
                    .iter()
                    .map(|name| comparer.node(before.get(&**name), after.get(&**name), &memory))
                    .collect::<Result<Vec<_>>>()
            });
            if let (Err(error), false, Some((name, old))) =
                (&changes, has_artifacts, before.iter().next())
                && let (true, Ok(node)) = (
                    error.is::<BadInput>(),
                    new.cluster.node(name, BaseFacts::NoBase),
                )
            {
                result.add(
                    &site.name,
                    name,
                    Comparer::faults(&old.planned.node, &node, error).into(),
                );
            }
            changes
        };
        let changes = match attempt(true) {
            Err(error) if error.is::<BadInput>() => attempt(false).inspect(|_| {
                let cause = nodebake_core::error::messages(&error)
                    .into_iter()
                    .next()
                    .unwrap_or_default();
                report.warn(Warning::new(
                    "artifacts",
                    "the local ones are compared by their paths alone",
                    cause,
                ));
            }),
            changes => changes,
        };
        names
            .iter()
            .zip(changes?)
            .for_each(|(name, changes)| result.add(&site.name, name, changes));
        report.warnings().check()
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
fn memory_of(project: &Project, base: Open) -> Memory {
    let facts = base.map_or(BaseFacts::NoBase, |(facts, _)| BaseFacts::Known(facts));
    let names = project.names();
    let nodes: Vec<_> = names
        .iter()
        .filter_map(|name| project.cluster.node(name, facts).ok())
        .collect();
    Memory::default().after(&project.cluster, &nodes)
}

/// By the nodes' names.
fn sides<'a>(
    loaded: &'a Loaded,
    base: Open<'a>,
    has_artifacts: bool,
    state: &mut State,
) -> Result<BTreeMap<&'a str, Side<'a>>> {
    let mut sides = BTreeMap::new();
    for mut planned in loaded.imagine(base, state)? {
        if !has_artifacts {
            note_local_artifacts(&mut planned);
        }
        let fs = base.map(|(_, fs)| fs);
        sides.insert(planned.node.name, Side { planned, fs });
    }
    Ok(sides)
}

/// Their paths are all that is known of them.
fn note_local_artifacts(planned: &mut Planned) {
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
