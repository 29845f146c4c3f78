//! The stages that all jobs share: load, plan and resolve.

use std::collections::{BTreeSet, HashSet};

use anyhow::Result;
use rayon::prelude::*;

use super::Project;
use crate::error::refuse;
use crate::facts::BaseFacts;
use crate::fetch::{Downloads, Mode, NeededDownload};
use crate::inputs::{Reader, UserFiles};
use crate::node::Node;
use crate::report::Reporter;
use crate::resolve::{self, Chooser, Downloaded, LocalArtifacts, Resolved, Resolver};
use crate::rootfs::ReadFs;
use crate::spec::KubeletServing;
use crate::state::{Change, Credentials, Needs, Renewal, State};
use crate::steps::Planned;

/// Some nodes of a project, with the files that their specs name and the state as it is stored.
pub struct Loaded<'a> {
    pub project: &'a Project,
    pub names: Vec<String>,
    /// One for each name.
    user_files: Vec<UserFiles>,
    /// `None` where no artifact is looked at.
    artifacts: Option<LocalArtifacts>,
    needs: Needs<'a>,
    stored: State,
    /// Whether the nodes are already part of a cluster.
    are_running: bool,
    report: &'a dyn Reporter,
}

/// The nodes' Outlines, with the change to the state that their new credentials need.
pub struct Issued<'a> {
    pub planned: Vec<Planned<'a>>,
    change: Option<Change<'a>>,
}

/// An open base.
#[derive(Clone, Copy)]
pub struct BaseFiles<'a> {
    pub fs: &'a dyn ReadFs,
    /// Why no package can be installed in it, and the remedy.
    pub obstacle: Option<&'a str>,
}

impl<'a> Loaded<'a> {
    pub fn new(project: &'a Project, names: Vec<String>, report: &'a dyn Reporter) -> Result<Self> {
        let (nodes, reader) = (
            project.nodes(&names, BaseFacts::Unknown)?,
            Reader::default(),
        );
        let user_files = nodes.iter().map(|node| reader.read(node));
        let needs = Needs::of(&project.cluster.spec, &nodes)?;
        let places_artifacts = project.planner.places_artifacts();
        Ok(Self {
            project,
            names,
            user_files: user_files.collect::<Result<_>>()?,
            artifacts: places_artifacts.then(LocalArtifacts::default),
            stored: needs.read(&project.store)?,
            needs,
            are_running: false,
            report,
        })
    }

    /// Leaves every program and image unresolved.
    pub fn without_artifacts(mut self) -> Self {
        self.artifacts = None;
        self
    }

    /// For nodes that have joined a cluster. They need no token, and cannot follow every change.
    pub fn for_update(mut self) -> Result<Self> {
        let project = self.project;
        project.store.read_existing()?;
        let nodes = project.nodes(&self.names, BaseFacts::Unknown)?;
        if let Some(conflict) = project.conflicts(&self.stored, &nodes).first() {
            refuse!("{conflict}");
        }
        self.are_running = true;
        Ok(self)
    }

    /// Finds what is wrong with the spec and the local artifacts, whichever base follows, so that
    /// it is refused before any slow work. It reads no download, and issues and writes nothing.
    pub fn plan_without_base(&self, base: BaseFacts<'a>) -> Result<Vec<Planned<'_>>> {
        self.expand(self.run_steps(base, &self.stored)?, Downloads::new())
    }

    /// As much as the state, the lock file and the cache can tell. It too changes nothing.
    pub fn preview<'s>(&'s self, base: BaseFacts<'s>) -> Result<Vec<Planned<'s>>> {
        let planned = self.run_steps(base, &self.stored)?;
        let needed = self.needed_downloads(&planned)?;
        self.expand(planned, self.project.fetcher(self.report).peek(&needed)?)
    }

    /// Issues in memory what the state lacks, and runs the steps.
    pub fn plan<'s>(&'s self, base: BaseFacts<'s>) -> Result<Issued<'s>> {
        let (needs, store) = (&self.needs, &self.project.store);
        let change = needs.issue(&self.stored, store, Renewal::None, self.report)?;
        let state = change.as_ref().map_or(&self.stored, |it| &it.state);
        needs.check_certificates(state)?;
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
        // A running node has the packages that it was baked with.
        if let Some(base) = base.filter(|_| !self.are_running) {
            let mut chooser = self.chooser(base, Mode::Use);
            for planned in &mut issued.planned {
                let why_not = chooser.choose(planned)?;
                resolve::judge_lacks(planned, why_not)?;
            }
        }
        let needed = self.needed_downloads(&issued.planned)?;
        let downloads = self.project.fetcher(self.report).get(&needed, Mode::Use)?;
        let planned = self.expand(issued.planned, downloads)?;
        self.warn(&planned)?;
        let left_out = |step: &str| self.project.planner.leaves_out(step);
        let resolved = resolve::seal(planned, base.map(|it| it.fs), left_out, self.report)?;
        issued.change.map(Change::commit).transpose()?;
        Ok(resolved)
    }

    pub fn chooser<'c>(
        &'c self,
        BaseFiles { fs, obstacle }: BaseFiles<'c>,
        mode: Mode,
    ) -> Chooser<'c> {
        let fetcher = self.project.fetcher(self.report);
        Chooser {
            fetcher,
            mode,
            base: fs,
            obstacle,
            chosen: Default::default(),
        }
    }

    /// Call this once the nodes' outputs are published.
    pub fn remember(&self, nodes: &[Node]) {
        self.project.remember(&self.stored, nodes, self.report);
    }

    /// A single control plane has no other member from which a new image could get the data.
    pub fn tell_what_new_images_lose(&self, nodes: &[Node]) {
        let is_single = self.project.cluster.control_planes.len() == 1;
        for Node { name, .. } in nodes.iter().filter(|node| {
            let prefix = format!("{}/", node.name);
            let is_known = self.stored.leaves.keys().any(|id| id.starts_with(&prefix));
            is_single && is_known && node.runs_etcd() && node.spec.data_disk.is_none()
        }) {
            self.report.notice(&format!(
                "if {name} already runs, putting this image in place of its disk loses every object in the cluster and etcd's snapshots, as it is the only control-plane node and has no `dataDisk`. `nodebake update` keeps them"
            ));
        }
    }

    pub fn needed_downloads(&self, planned: &[Planned]) -> Result<BTreeSet<NeededDownload>> {
        let mut needed = BTreeSet::new();
        for Planned { node, outline, .. } in planned {
            needed.extend(self.resolver(node)?.needed_downloads(outline));
        }
        Ok(needed)
    }

    /// Shows each distinct warning once.
    pub fn warn(&self, planned: &[Planned]) -> Result<()> {
        let (project, cluster) = (self.project, &self.project.cluster);
        let nodes = project.nodes(&self.names, BaseFacts::Unknown)?;
        project.tell_of_conflicts(&self.stored, &nodes, self.report);
        if cluster.spec.cluster.kubelet_serving.is_none()
            && cluster.kubelet_serving() == KubeletServing::SelfSigned
        {
            self.report.warn("some nodes join by token, so the API server will not verify kubelets' certificates; set cluster.kubeletServing to selfSigned to accept that, or to verified if you run an approver");
        }
        let mut seen = HashSet::new();
        for warning in planned.iter().flat_map(|planned| &planned.warnings) {
            if seen.insert(warning) {
                self.report.warn(warning);
            }
        }
        Ok(())
    }

    fn resolver<'n>(&self, node: &'n Node) -> Result<Resolver<'n>> {
        let local = self.artifacts.as_ref().map(|it| it.of(node)).transpose()?;
        Ok(Resolver {
            node,
            local: local.unwrap_or_default(),
            preloads: self.project.planner.preloads_images(node),
        })
    }

    fn run_steps<'s>(&'s self, base: BaseFacts<'s>, state: &State) -> Result<Vec<Planned<'s>>> {
        let (nodes, planner) = (
            self.project.nodes(&self.names, base)?,
            &self.project.planner,
        );
        // In turn, so that a faulty archive is read for the first node alone.
        (nodes.iter()).try_for_each(|node| self.resolver(node).map(drop))?;
        self.for_each(
            nodes.into_par_iter().zip(&self.user_files),
            |(node, files)| {
                let credentials = Credentials::of(&node, &self.needs, state)?;
                let local = self.resolver(&node)?.local;
                planner.plan(node, files, &credentials, &local.program_names())
            },
        )
    }

    /// Resolves what is local or among the `downloads`, and runs the steps that list the result.
    fn expand<'s>(
        &self,
        planned: Vec<Planned<'s>>,
        downloads: Downloads,
    ) -> Result<Vec<Planned<'s>>> {
        let (planner, downloaded) = (&self.project.planner, Downloaded::open(downloads)?);
        self.for_each(planned.into_par_iter(), |mut planned| {
            let resolver = self.resolver(&planned.node)?;
            resolver.place_programs(&mut planned.outline, &downloaded)?;
            downloaded.place_packages(&mut planned.outline)?;
            let preloads = resolver.preloads(&planned.outline, &downloaded);
            planner.list(&mut planned, &preloads)?;
            Ok(planned)
        })
    }

    /// The results are collected in order first, so that the error shown is the first node's.
    fn for_each<T: Send, U: Send>(
        &self,
        nodes: impl IndexedParallelIterator<Item = T>,
        work: impl Fn(T) -> Result<U> + Sync,
    ) -> Result<Vec<U>> {
        let results =
            nodes.map(|node| self.report.cancellation().check().and_then(|()| work(node)));
        results.collect::<Vec<_>>().into_iter().collect()
    }
}
