//! The stages that all jobs share: load, plan and resolve.

use std::collections::BTreeMap;
use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;
use nodebake_core::error::{Faults, refuse};
use nodebake_core::facts::{BaseFacts, Facts};
use nodebake_core::plan::Lines;
use nodebake_core::report::Reporter;
use nodebake_core::rootfs::ReadFs;
use rayon::prelude::*;

use super::base::BaseSource;
use super::{Inputs, Project};
use crate::fetch::resolve::{
    self, Addons, Downloaded, LocalArtifacts, PackageChooser, Resolved, ResolvedNode, Resolver,
};
use crate::fetch::{CacheMode, Downloads, NeededDownload};
use crate::node::Node;
use crate::node::inputs::manifests::Addon;
use crate::node::inputs::{Reader, UserFiles};
use crate::node::state::{Change, Credentials, Generated, Needs, Renewal, State};
use crate::node::steps::PlannedNode;
use crate::spec::load::Secrets;

/// Some nodes of a project, with the files that their specs name and the state as it is stored.
///
/// [`Self::plan`] issues credentials, and [`Self::resolve`] then downloads and commits. The other
/// ways to plan change nothing, and differ in what they know of downloads:
///
/// | Method | Used by | Credentials | Downloads |
/// |---|---|---|---|
/// | [`Self::plan_without_base`] | early checks, `fetch` | those stored | none |
/// | [`Self::preview`] | `plan`, `verify` | those stored | those in the cache |
/// | [`Self::preview_with_state`] | `diff` | issued in memory | their pinned digests |
pub struct Loaded<'a> {
    pub project: &'a Project,
    pub names: Vec<String>,
    /// The files that each node's spec names, in the order of `names`.
    user_files: Vec<UserFiles>,
    artifacts: LocalArtifacts,
    places_artifacts: bool,
    /// What the add-ons are made from.
    addon_downloads: BTreeSet<NeededDownload>,
    needs: Needs<'a>,
    stored: State,
    /// Whether the nodes are already part of a cluster.
    are_running: bool,
    /// Whether they start from the base that the spec names, and not from another or none.
    have_own_base: bool,
    report: &'a dyn Reporter,
}

/// The nodes' Outlines, with the change to the state that their new credentials need.
pub struct Issued<'a> {
    pub planned: Vec<PlannedNode<'a>>,
    change: Option<Change<'a>>,
}

/// An open base.
#[derive(Clone, Copy)]
pub struct BaseFiles<'a> {
    pub fs: &'a dyn ReadFs,
    /// Why no package can be installed in it, and the remedy.
    pub obstacle: Option<&'a str>,
}

impl Project {
    pub fn open(inputs: &Inputs, secrets: Secrets, report: &dyn Reporter) -> Result<Self> {
        let mut faults = Faults::default();
        let project = Self::open_in_part(inputs, secrets, &mut faults, report)?;
        if faults.is_empty() {
            return Ok(project);
        }
        let loaded = Loaded::new(&project, project.names(), report);
        let planned =
            loaded.and_then(|loaded| loaded.plan_without_base(BaseFacts::Unknown).map(drop));
        let _ = faults.note(planned);
        Err(faults.error())
    }
}

impl<'a> Loaded<'a> {
    /// Loading downloads nothing, so an add-on that the cache lacks stays unresolved.
    pub fn new(project: &'a Project, names: Vec<String>, report: &'a dyn Reporter) -> Result<Self> {
        let nodes = project.nodes(&names, BaseFacts::Unknown)?;
        let reader = Reader::new(project.store.file());
        let mut faults = Faults::default();
        let user_files = nodes.iter().map(|node| reader.read(node, &mut faults));
        let user_files = user_files.collect::<Result<_>>()?;
        let Some(needs) = faults.note(Needs::of(&project.cluster.spec, &nodes))? else {
            return Err(faults.error());
        };
        let mut loaded = Self {
            project,
            names,
            user_files,
            artifacts: LocalArtifacts::new(Arc::clone(&project.artifacts)),
            places_artifacts: project.planner.places_artifacts(),
            addon_downloads: BTreeSet::new(),
            stored: needs.read(&project.store)?,
            needs,
            are_running: false,
            have_own_base: true,
            report,
        };
        let peek = |needed: &_| project.fetcher(report).peek(needed);
        faults.note(loaded.read_addons(project.addons.clone(), &peek))?;
        if faults.is_empty() {
            return Ok(loaded);
        }
        let _ = faults.note(loaded.plan_without_base(BaseFacts::Unknown).map(drop));
        Err(faults.error())
    }

    /// Loads nodes that are to be written, and checks that each can be planned without a base.
    pub(super) fn checked(
        project: &'a Project,
        names: Vec<String>,
        base: BaseFacts<'a>,
        report: &'a dyn Reporter,
    ) -> Result<Self> {
        project.cluster.spec.check_secrets(&names)?;
        let loaded = Self::new(project, names, report)?;
        loaded.plan_without_base(base)?;
        project.check_state().map(|()| loaded)
    }

    /// Downloads the add-ons, which the steps must see. With [`CacheMode::Update`] it does so anew.
    pub fn with_addons(mut self, mode: CacheMode) -> Result<Self> {
        let fetcher = self.project.fetcher(self.report);
        let mut addons = self.user_files.iter().flat_map(|files| files.addons.iter());
        match mode {
            CacheMode::Update if !self.addon_downloads.is_empty() => {
                self.read_addons(None, &|needed| fetcher.get_latest(needed))?
            }
            _ if !addons.all(Addon::is_at_hand) => {
                self.read_addons(None, &|needed| fetcher.get(needed, CacheMode::Use))?
            }
            _ => {}
        }
        Ok(self)
    }

    fn read_addons(
        &mut self,
        already_read: Option<Addons>,
        get: &dyn Fn(&BTreeSet<NeededDownload>) -> Result<Downloads>,
    ) -> Result<()> {
        let cluster = &self.project.cluster;
        if !cluster.has_addons() {
            return Ok(());
        }
        let nodes = self.project.nodes(&self.names, BaseFacts::Unknown)?;
        if !nodes.iter().any(Node::reads_addons) {
            return Ok(());
        }
        let Addons { all, downloads } =
            already_read.map_or_else(|| Addons::read(cluster, get, self.report), Ok)?;
        for (node, files) in nodes.iter().zip(&mut self.user_files) {
            if node.reads_addons() {
                files.addons = Arc::clone(&all);
            }
        }
        if nodes.iter().any(Node::applies_addons) {
            self.needs
                .keep_charts(all.iter().filter_map(Addon::generated));
        }
        self.addon_downloads = downloads;
        Ok(())
    }

    /// The charts whose generated values the state must keep.
    pub fn charts(&self) -> impl Iterator<Item = &Generated> {
        let addons = self.user_files.iter().flat_map(|files| files.addons.iter());
        addons.filter_map(Addon::generated)
    }

    /// Notes that the nodes start from `base`, whether or not the spec names it.
    pub fn on_base(mut self, base: &BaseSource) -> Result<Self> {
        for node in self.project.nodes(&self.names, BaseFacts::Unknown)? {
            self.have_own_base &= BaseSource::of(&node).is_ok_and(|own| own == *base);
        }
        Ok(self)
    }

    /// Leaves every program and image unresolved.
    pub fn without_artifacts(mut self) -> Self {
        self.places_artifacts = false;
        self
    }

    /// Notes that the nodes have joined a cluster. They need no token, and cannot follow every change.
    pub fn for_update(mut self) -> Result<Self> {
        let project = self.project;
        // Whatever steps it has, a worker's bundle needs kubectl.
        self.places_artifacts = !project.planner.skips_artifacts();
        project.store.read_existing()?;
        project.store.check_cluster()?;
        let nodes = project.nodes(&self.names, BaseFacts::Unknown)?;
        let breaches = nodes
            .iter()
            .flat_map(|node| self.stored.cluster.breaches(node))
            .map(super::remembering::acceptable);
        let breaches = breaches.filter(|_| !project.store.accepts_changes());
        if let Some(conflict) = project
            .conflicts(&self.stored, &nodes)
            .into_iter()
            .chain(breaches)
            .next()
        {
            refuse!("{conflict}");
        }
        self.are_running = true;
        Ok(self)
    }

    /// Finds what is wrong with the spec and the local artifacts, whichever base follows, so that
    /// it is refused before any slow work. It reads no download, and issues and writes nothing.
    pub fn plan_without_base(&self, base: BaseFacts<'a>) -> Result<Vec<PlannedNode<'_>>> {
        self.expand(self.run_steps(base, &self.stored)?, Downloads::new())
    }

    /// Plans as much as the state, the lock file and the cache can tell. It changes nothing.
    pub fn preview<'s>(&'s self, base: BaseFacts<'s>) -> Result<Vec<PlannedNode<'s>>> {
        let fetcher = self.project.fetcher(self.report);
        let mut planned = self.run_steps(base, &self.stored)?;
        self.guess_locked_packages(&mut planned)?;
        let downloads = fetcher.peek(&self.needed_downloads(&planned)?)?;
        self.expand(planned, downloads)
    }

    fn guess_locked_packages(&self, planned: &mut [PlannedNode]) -> Result<()> {
        let locked = self
            .project
            .fetcher(self.report)
            .locked_packages(CacheMode::Use)?;
        for planned in planned {
            resolve::guess_locked(planned, &locked);
        }
        Ok(())
    }

    /// Takes the stored state, for [`Self::preview_with_state`].
    pub fn take_state(&mut self) -> State {
        std::mem::take(&mut self.stored)
    }

    /// Runs the steps as if `state` had been brought up to date, which is done in memory alone. It opens no download.
    pub fn preview_with_state<'s>(
        &'s self,
        base: Option<(&'s Facts, &dyn ReadFs)>,
        state: &mut State,
    ) -> Result<Vec<PlannedNode<'s>>> {
        self.needs.fill(state, Renewal::None, self.report)?;
        let facts = base.map_or(BaseFacts::NoBase, |(facts, _)| BaseFacts::Known(facts));
        let mut planned = self.run_steps(facts, state)?;
        match base {
            Some((_, fs)) => {
                let mut chooser = self.chooser(BaseFiles { fs, obstacle: None }, None);
                for planned in &mut planned {
                    chooser.choose(planned)?;
                }
            }
            None => self.guess_locked_packages(&mut planned)?,
        }
        let pinned = self
            .project
            .fetcher(self.report)
            .pinned(&self.needed_downloads(&planned)?)?;
        self.expand(planned, pinned)
    }

    /// Issues in memory what the state lacks, and runs the steps.
    pub fn plan<'s>(&'s self, base: BaseFacts<'s>) -> Result<Issued<'s>> {
        let needs = &self.needs;
        let store = &self.project.store;
        let renewal = if store.is_read_only() {
            Renewal::None
        } else {
            Renewal::Due
        };
        let change = needs.issue(&self.stored, store, renewal, self.report)?;
        let state = change.as_ref().map_or(&self.stored, |change| &change.state);
        needs.check_certificates(state, self.report)?;
        if !self.are_running {
            needs.check_token(state, self.report)?;
        }
        let planned = self.run_steps(base, state)?;
        Ok(Issued { planned, change })
    }

    /// Turns every reference into files, and only then commits the new credentials to the state.
    pub fn resolve<'s>(
        &'s self,
        mut issued: Issued<'s>,
        base: Option<BaseFiles>,
    ) -> Result<Resolved<'s>> {
        if let Some(base) = base {
            // A running node has the packages that it was baked with.
            let mut chooser = self.chooser(base, (!self.are_running).then_some(CacheMode::Use));
            for planned in &mut issued.planned {
                let why_not = chooser.choose(planned)?;
                if !self.are_running {
                    resolve::check_missing_packages(planned, why_not)?;
                }
            }
        }
        let needed = self.needed_downloads(&issued.planned)?;
        let downloads = self
            .project
            .fetcher(self.report)
            .get(&needed, CacheMode::Use)?;
        let planned = self.expand(issued.planned, downloads)?;
        self.warn(&planned)?;
        let resolved = resolve::seal(
            planned,
            base.map(|base| base.fs),
            &self.project.digests,
            self.report,
        )?;
        self.report.warnings().check()?;
        match issued.change {
            Some(change) => drop(change.commit()?),
            None => self
                .project
                .store
                .leave_fingerprints(&self.stored, self.report),
        }
        Ok(resolved)
    }

    pub fn chooser<'c>(
        &'c self,
        BaseFiles { fs, obstacle }: BaseFiles<'c>,
        mode: Option<CacheMode>,
    ) -> PackageChooser<'c> {
        let fetcher = self.project.fetcher(self.report);
        PackageChooser {
            fetcher,
            mode,
            base: fs,
            obstacle,
            chosen: Default::default(),
        }
    }

    /// Call this once the nodes' outputs are published.
    pub fn remember<'m>(&self, made: impl Iterator<Item = ResolvedNode<'m>>) {
        let made: Vec<_> = made.collect();
        self.project.remember(&self.stored, &made, self.report);
    }

    pub fn stored(&self) -> &State {
        &self.stored
    }

    /// A single control plane has no other member from which a new image could get the data.
    pub fn tell_what_new_images_lose<'n>(&self, nodes: impl Iterator<Item = &'n Node<'n>>) {
        let is_single = self.project.cluster.control_planes.len() == 1;
        for Node { name, .. } in nodes.filter(|node| {
            let prefix = format!("{}/", node.name);
            let is_known = self.stored.leaves.keys().any(|id| id.starts_with(&prefix));
            is_single && is_known && node.runs_etcd() && node.spec.data_disk.is_none()
        }) {
            self.report.notice(&format!(
                "if {name} already runs, putting this image in place of its disk loses every object in the cluster and etcd's snapshots, as it is the only control-plane node and has no `dataDisk`. `nodebake update` keeps them"
            ));
        }
    }

    pub fn needed_downloads(&self, planned: &[PlannedNode]) -> Result<BTreeSet<NeededDownload>> {
        let mut needed = self.addon_downloads.clone();
        for PlannedNode { node, outline, .. } in planned {
            needed.extend(self.resolver(node)?.needed_downloads(outline));
        }
        Ok(needed)
    }

    pub fn warn(&self, planned: &[PlannedNode]) -> Result<()> {
        let project = self.project;
        let cluster = &project.cluster;
        let nodes = project.nodes(&self.names, BaseFacts::Unknown)?;
        project.tell_of_conflicts(&self.stored, &nodes, self.report);
        let asking = nodes.iter().find(|node| !node.has_serving_certificate());
        if let Some(node) = asking
            && cluster.is_static()
            && cluster.spec.cluster.kubelet_serving.is_none()
        {
            self.report.notice(&format!(
                "{} holds no serving certificate, so its kubelet will ask for one. `kubectl logs` and `exec` reach such a node once its request is approved, with `kubectl certificate approve` or by an approver among the add-ons. `cluster.kubeletServing: selfSigned` needs no approval, and turns off the check of every kubelet",
                node.name
            ));
        }
        let warnings = planned.iter().flat_map(|planned| &planned.warnings);
        warnings.for_each(|warning| self.report.warn(warning.clone()));
        Ok(())
    }

    fn resolver<'n>(&self, node: &'n Node) -> Result<Resolver<'n>> {
        let local = self
            .places_artifacts
            .then(|| self.artifacts.of(node))
            .transpose()?;
        Ok(Resolver {
            node,
            local: local.unwrap_or_default(),
            preloads: self.project.planner.preloads_images(node),
        })
    }

    fn run_steps<'s>(&'s self, base: BaseFacts<'s>, state: &State) -> Result<Vec<PlannedNode<'s>>> {
        let nodes = self.project.nodes(&self.names, base)?;
        let planner = &self.project.planner;
        // The nodes take turns here, so that a faulty archive is read for the first node alone.
        (nodes.iter()).try_for_each(|node| self.resolver(node).map(drop))?;
        self.for_each(
            nodes.into_par_iter().zip(&self.user_files),
            |(mut node, files)| {
                node.is_running = self.are_running;
                // Even a run that places no artifact must name the etcd that the node has.
                let has_choice =
                    node.release.has_choice_of_etcd() || node.shared().etcd.version.is_some();
                if let Some(Ok(local)) =
                    (node.runs_etcd() && has_choice).then(|| self.artifacts.of(&node))
                {
                    node.prefer_archived_images(local.image_names());
                }
                let credentials = Credentials::of(&node, &self.needs, state)?;
                let local = self.resolver(&node)?.local;
                planner.plan(node, files, &credentials, &local.program_names())
            },
        )
    }

    /// Resolves what is local or among the `downloads`, and runs the steps that list the result.
    fn expand<'s>(
        &self,
        planned: Vec<PlannedNode<'s>>,
        downloads: Downloads,
    ) -> Result<Vec<PlannedNode<'s>>> {
        let planner = &self.project.planner;
        let downloaded = Downloaded::open(downloads)?;
        let bases = self.bases(&planned)?;
        self.for_each(planned.into_par_iter(), |mut planned| {
            let resolver = self.resolver(&planned.node)?;
            let warnings = resolver.check_releases(&mut planned.outline)?;
            planned.warnings.extend(warnings);
            resolver.place_programs(&mut planned.outline, &downloaded)?;
            downloaded.place_packages(&mut planned.outline)?;
            let preloads = resolver.preloads(&planned.outline, &downloaded);
            let base = bases.get(planned.node.name);
            planner.list(&mut planned, &preloads, base)?;
            Ok(planned)
        })
    }

    /// Tells by each node's name where the spec's base comes from: its path, or its URL with the digest that pins it.
    fn bases<'s>(&self, planned: &[PlannedNode<'s>]) -> Result<BTreeMap<&'s str, Lines>> {
        let nodes = || {
            planned
                .iter()
                .map(|planned| &planned.node)
                .filter(|_| self.have_own_base)
        };
        let download = |node: &Node| BaseSource::of(node).ok()?.download();
        let needed: BTreeSet<_> = nodes().filter_map(download).collect();
        let pinned = if needed.is_empty() {
            Downloads::new()
        } else {
            self.project.fetcher(self.report).pinned(&needed)?
        };
        let lines = |node: &Node| match download(node) {
            Some(needed) => {
                let pin = pinned.get(&needed).map(|found| found.digest.to_string());
                Some(Lines::from_iter([(needed.to_string(), pin)]))
            }
            None => Some(Lines::of([node.base_spec()?.path.as_ref()?.display()])),
        };
        Ok(nodes()
            .filter_map(|node| Some((node.name, lines(node)?)))
            .collect())
    }

    /// The results are collected in order first, so that the errors are in the nodes' order.
    fn for_each<T: Send, U: Send>(
        &self,
        nodes: impl IndexedParallelIterator<Item = T>,
        work: impl Fn(T) -> Result<U> + Sync,
    ) -> Result<Vec<U>> {
        let results =
            nodes.map(|node| self.report.cancellation().check().and_then(|()| work(node)));
        Faults::gather(results.collect::<Vec<_>>())
    }
}
