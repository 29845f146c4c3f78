//! `diff`: plans the nodes before and after a change, or reads two images. Nothing is downloaded or written.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::Result;

use super::base::BaseSource;
use super::revision::Revision;
use super::{Inputs, Loaded, Project, Selection, Site, Sites};
use crate::cache::DigestCache;
use crate::diff::{Comparer, Cost, Fact, ImageContents, Report, Side};
use crate::digest::Digest;
use crate::disk::{self, Base};
use crate::error::{BadInput, did_you_mean, refuse};
use crate::facts::BaseFacts;
use crate::fetch::{Mode, NeededDownload};
use crate::load::Secrets;
use crate::plan::Packages;
use crate::report::{Recorder, Warning};
use crate::rootfs::ReadFs;
use crate::spec::PemSource;
use crate::state::State;
use crate::steps::Planned;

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
    selection: Selection,

    #[command(flatten)]
    pub inputs: Inputs,
}

/// An open base.
type Open<'a> = Option<(&'a crate::facts::Facts, &'a dyn ReadFs)>;

impl Diff {
    pub fn run(&self, sites: &Sites) -> Result<Report> {
        let (mut result, report) = (Report::default(), sites.report());
        if sites.are_several && (self.to_spec.is_some() || !self.images.is_empty()) {
            refuse!("--each goes with --since or --to; leave it out");
        }
        let examine = |path| Base::examine(path, self.allow_backing_file, report);
        if let [old, new] = &self.images[..] {
            let read = |path| {
                disk::read(&examine(path)?, report, |engine| {
                    let facts = engine.facts()?;
                    engine.with_files(|fs| ImageContents::read(fs, &facts))?
                })
            };
            let comparer = Comparer {
                digests: &DigestCache::default(),
                secrets: Vec::new(),
                context: 3,
                cancellation: report.cancellation(),
            };
            result.is_of_images = true;
            result.add("", "", comparer.images(&read(old)?, &read(new)?)?);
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
            Some(path) => disk::read(&examine(path)?, report, |engine| {
                let facts = engine.facts()?;
                engine.with_files(|fs| compare(Some((&facts, fs))))
            })?,
            None => compare(None),
        }
        Ok(result)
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
            &Recorder::default(),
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
        let layers = &mut old.layers;
        let paths = layers
            .spec
            .iter_mut()
            .chain(&mut layers.inventory)
            .chain(&mut layers.var_files);
        paths
            .chain(&mut old.templates)
            .chain(&mut old.fetch.lock)
            .for_each(|it| *it = revision.path(it));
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
            &Recorder::default(),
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
        let mut secrets = Vec::new();
        for project in old.iter().chain([&new]) {
            secrets.extend(
                crate::secrets::values_in(&project.cluster.spec.effective()?)
                    .into_iter()
                    .filter(|it| !it.contains('\n')),
            );
        }
        let context = if names.len() == 1 && site.name.is_empty() {
            3
        } else {
            1
        };
        let comparer = Comparer {
            digests: &new.digests,
            secrets,
            context,
            cancellation: report.cancellation(),
        };
        let mut attempt = |has_artifacts: bool| {
            let load = |project| {
                let own = BTreeSet::from_iter(Project::names(project));
                let chosen = names.iter().filter(|it| own.contains(*it));
                let loaded = Loaded::new(project, chosen.cloned().collect(), quiet)?;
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
            let changes = load(&new).and_then(|loaded| {
                let after = sides(&loaded, base, has_artifacts, &mut state)?;
                names
                    .iter()
                    .map(|name| comparer.node(before.get(&**name), after.get(&**name)))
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
                    vec![Comparer::faults(&old.planned.node, &node, error)],
                );
            }
            changes
        };
        let changes = match attempt(true) {
            Err(error) if error.is::<BadInput>() => attempt(false).inspect(|_| {
                let cause = crate::error::messages(&error)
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

/// By the nodes' names.
fn sides<'a>(
    loaded: &'a Loaded,
    base: Open<'a>,
    has_artifacts: bool,
    state: &mut State,
) -> Result<BTreeMap<&'a str, Side<'a>>> {
    let (project, quiet) = (loaded.project, &Recorder::default());
    let (fetcher, spec) = (project.fetcher(quiet), &project.cluster.spec);
    let locked = Vec::from_iter(fetcher.locked_packages(Mode::Use)?);
    let ca = spec
        .pki
        .ca
        .as_ref()
        .map(|it| {
            crate::pki::read_pem(
                spec,
                &["pki", "ca", "cert"],
                &PemSource::Path(it.cert.clone()),
            )
        })
        .transpose()?;
    let side = |(planned, mut needed): (Planned<'a>, BTreeSet<NeededDownload>)| {
        let (node, mut facts) = (&planned.node, Vec::new());
        let mut add = |list, line, cost| facts.push(Fact { list, line, cost });
        let download = BaseSource::of(node)?.download().filter(|_| base.is_none());
        needed.extend(download.clone());
        if let Some(stated) = node.base_spec().filter(|_| base.is_none()) {
            let listed = stated
                .checksum
                .iter()
                .map(ToString::to_string)
                .filter(|it| it.contains("://"));
            stated
                .path
                .iter()
                .map(|it| it.display().to_string())
                .chain(listed)
                .for_each(|it| add("the base", it, Cost::Image));
        }
        ca.iter()
            .filter(|_| project.cluster.is_static())
            .for_each(|it| add("the cluster's CA", Digest::of(it).to_string(), Cost::Image));
        if !has_artifacts {
            let (own, all) = (node.own_artifacts(), &spec.artifacts);
            let images = own
                .and_then(|it| it.images.as_ref())
                .or(all.images.as_ref());
            let paths = own
                .and_then(|it| it.binaries.as_ref())
                .or(all.binaries.as_ref())
                .into_iter()
                .chain(images.into_iter().flat_map(|it| it.iter()));
            paths.for_each(|it| {
                add(
                    "local artifacts",
                    it.to_string_lossy()
                        .replace("{version}", &node.version.to_string()),
                    Cost::Update,
                )
            });
        }
        // Without the base, it is not known which of the lock file's sets is this node's.
        for set in &locked {
            if let (NeededDownload::Packages(set), Packages::Named { names, .. }) =
                (set, &planned.outline.packages)
                && names.is_subset(&set.request.install)
            {
                set.files.iter().for_each(|it| {
                    add(
                        "packages",
                        format!("{} {}, as locked", it.name, it.version),
                        Cost::Image,
                    )
                });
            }
        }
        Ok((
            node.name,
            Side {
                downloads: fetcher.pins(needed)?,
                base: download,
                facts,
                fs: base.map(|it| it.1),
                planned,
            },
        ))
    };
    loaded
        .imagine(
            base.map_or(BaseFacts::NoBase, |it| BaseFacts::Known(it.0)),
            state,
        )?
        .into_iter()
        .map(side)
        .collect()
}
