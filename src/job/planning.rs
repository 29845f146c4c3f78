//! The stages that all jobs share: load, plan and resolve.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use anyhow::Result;
use rayon::prelude::*;

use super::Project;
use crate::facts::BaseFacts;
use crate::fetch::{Downloads, Mode, NeededDownload};
use crate::inputs::{Reader, UserFiles};
use crate::node::Node;
use crate::report::Reporter;
use crate::resolve::{self, Downloaded, Local, LocalArtifacts, Resolved, Resolver};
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
    report: &'a dyn Reporter,
}

/// The nodes' Outlines, with the change to the state that their new credentials need.
pub struct Issued<'a> {
    planned: Vec<Planned<'a>>,
    change: Option<Change<'a>>,
}

impl<'a> Loaded<'a> {
    pub fn new(project: &'a Project, names: Vec<String>, report: &'a dyn Reporter) -> Result<Self> {
        let (nodes, reader) = (
            project.nodes(&names, BaseFacts::Unknown)?,
            Reader::default(),
        );
        let needs = Needs::of(&project.cluster.spec, &nodes)?;
        Ok(Self {
            project,
            names,
            user_files: nodes
                .iter()
                .map(|node| reader.read(node))
                .collect::<Result<_>>()?,
            artifacts: project
                .planner
                .places_artifacts()
                .then(LocalArtifacts::default),
            stored: needs.read(&project.store)?,
            needs,
            report,
        })
    }

    /// Leaves every program and image unresolved.
    pub fn without_artifacts(self) -> Self {
        Self {
            artifacts: None,
            ..self
        }
    }

    /// Finds what is wrong with the spec and the local artifacts, whichever base follows, so that
    /// it is refused before any slow work. It reads no download, and issues and writes nothing.
    pub fn plan_without_base(&self, base: BaseFacts<'a>) -> Result<Vec<Planned<'_>>> {
        self.expand(self.run_steps(base, &self.stored)?, Downloads::new())
    }

    /// As much as the state, the lock file and the cache can tell. It too changes nothing.
    pub fn preview<'s>(&'s self, base: BaseFacts<'s>) -> Result<Vec<Planned<'s>>> {
        let planned = self.run_steps(base, &self.stored)?;
        let at_hand = self
            .project
            .fetcher(self.report)
            .peek(&self.needed_downloads(&planned)?)?;
        self.expand(planned, at_hand)
    }

    /// Issues in memory what the state lacks, and runs the steps.
    pub fn plan<'s>(&'s self, base: BaseFacts<'s>) -> Result<Issued<'s>> {
        let change = (self.needs).issue(
            &self.stored,
            &self.project.store,
            Renewal::None,
            self.report,
        )?;
        let state = change.as_ref().map_or(&self.stored, |it| &it.state);
        self.needs.check_expiry(state)?;
        if let Some(token) = state.token.as_ref().filter(|_| self.needs.token) {
            self.report.notice(&token.expiry_notice());
        }
        Ok(Issued {
            planned: self.run_steps(base, state)?,
            change,
        })
    }

    /// Turns every reference into files, and only then commits the new credentials to the state.
    pub fn resolve<'s>(&'s self, issued: Issued<'s>) -> Result<Resolved<'s>> {
        let needed = self.needed_downloads(&issued.planned)?;
        let downloads = self.project.fetcher(self.report).get(&needed, Mode::Use)?;
        let planned = self.expand(issued.planned, downloads)?;
        self.warn(&planned);
        let resolved = resolve::seal(planned, self.report.cancellation())?;
        issued.change.map(Change::commit).transpose()?;
        Ok(resolved)
    }

    pub fn needed_downloads(&self, planned: &[Planned]) -> Result<BTreeSet<NeededDownload>> {
        let mut needed = BTreeSet::new();
        for Planned { node, outline, .. } in planned {
            let resolver = Resolver {
                node,
                local: &*self.local(node)?,
            };
            needed.extend(resolver.needed_releases(outline));
            if self.project.planner.preloads_images(node) {
                needed.extend(resolver.needed_images(outline).map(NeededDownload::Image));
            }
        }
        Ok(needed)
    }

    /// Shows each distinct warning once.
    pub fn warn(&self, planned: &[Planned]) {
        let cluster = &self.project.cluster;
        if cluster.spec.cluster.kubelet_serving.is_none()
            && cluster.kubelet_serving() == KubeletServing::SelfSigned
        {
            self.report.warn("some nodes join by token, so the API server will not verify kubelets' certificates; set cluster.kubeletServing to selfSigned to accept that, or to verified if you run an approver");
        }
        let mut seen = HashSet::new();
        let warnings = planned.iter().flat_map(|planned| &planned.warnings);
        warnings
            .filter(|it| seen.insert(*it))
            .for_each(|it| self.report.warn(it));
    }

    fn local(&self, node: &Node) -> Result<Arc<Local>> {
        self.artifacts
            .as_ref()
            .map_or(Ok(Arc::default()), |it| it.of(node))
    }

    fn run_steps<'s>(&'s self, base: BaseFacts<'s>, state: &State) -> Result<Vec<Planned<'s>>> {
        let nodes = self.project.nodes(&self.names, base)?;
        // In turn, so that a faulty archive is read for the first node alone.
        let locals = nodes
            .iter()
            .map(|node| self.local(node))
            .collect::<Result<Vec<_>>>()?;
        let nodes = nodes.into_par_iter().zip(&self.user_files).zip(locals);
        self.for_each(nodes, |((node, user_files), local)| {
            let credentials = Credentials::of(&node, &self.needs, state)?;
            (self.project.planner).plan(node, user_files, &credentials, &local.program_names())
        })
    }

    /// Resolves what is local or among the `downloads`, and runs the steps that list the result.
    fn expand<'s>(
        &self,
        planned: Vec<Planned<'s>>,
        downloads: Downloads,
    ) -> Result<Vec<Planned<'s>>> {
        let (planner, downloaded) = (&self.project.planner, Downloaded::open(downloads)?);
        self.for_each(planned.into_par_iter(), |mut planned| {
            let Planned { node, outline, .. } = &mut planned;
            let resolver = Resolver {
                node,
                local: &*self.local(node)?,
            };
            resolver.place_programs(outline, &downloaded)?;
            let preloads = planner
                .preloads_images(node)
                .then(|| resolver.preloads(outline, &downloaded));
            planner.list(&mut planned, &preloads.unwrap_or_default())?;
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
