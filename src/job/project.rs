//! A spec with its state and templates: everything needed to plan its nodes.

use std::collections::btree_map::{BTreeMap, Entry};
use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;

use anyhow::Result;
use rayon::prelude::*;

use crate::artifacts::{Artifacts, Lookup, UserFiles};
use crate::error::bad_input;
use crate::facts::Facts;
use crate::fetch::{FetchOptions, Fetcher, Mode, NeededDownload};
use crate::load::Layers;
use crate::node::{Cluster, Node};
use crate::platform::{Arch, Os};
use crate::report::Reporter;
use crate::spec::{KubeletServing, Spec};
use crate::state::{Credentials, Needs, Renewal, State, StateOptions, Store};
use crate::steps::{self, Context, Planned, TagFilter};
use crate::templates::Templates;

/// What every command that plans takes.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Inputs {
    #[command(flatten)]
    pub layers: Layers,

    #[command(flatten)]
    pub filter: TagFilter,

    /// A folder of templates that take the place of the built-in ones of the same name
    #[arg(long, value_name = "DIR", help_heading = "Steps")]
    pub templates: Option<PathBuf>,

    #[command(flatten)]
    pub state: StateOptions,

    #[command(flatten)]
    pub fetch: FetchOptions,
}

/// What to do about credentials that the state lacks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Issue {
    /// Plan with stand-ins, and write nothing.
    Nothing,
    WhatIsMissing,
}

pub struct Project {
    pub cluster: Cluster,
    pub store: Store,
    filter: TagFilter,
    fetch: FetchOptions,
    templates: Templates,
}

impl Project {
    pub fn open(inputs: &Inputs, report: &dyn Reporter) -> Result<Self> {
        Self::of(inputs.layers.load(report)?, inputs)
    }

    pub fn of(spec: Spec, inputs: &Inputs) -> Result<Self> {
        inputs.filter.check()?;
        Ok(Self {
            store: Store::new(&inputs.state, &spec.dir),
            cluster: Cluster::new(spec)?,
            filter: inputs.filter.clone(),
            fetch: inputs.fetch.clone(),
            templates: Templates::new(steps::templates(), inputs.templates.as_deref())?,
        })
    }

    pub fn names(&self) -> Vec<String> {
        self.cluster
            .spec
            .nodes
            .keys()
            .map(ToString::to_string)
            .collect()
    }

    pub fn nodes<'a>(&'a self, names: &[String], facts: &'a Facts) -> Result<Vec<Node<'a>>> {
        names
            .iter()
            .map(|name| self.cluster.node(name, facts))
            .collect()
    }

    /// One result for each node. Nothing is downloaded, and no state is written, until every node
    /// is known to plan.
    pub fn plan_nodes(
        &self,
        nodes: &[Node],
        lookup: Lookup,
        issue: Issue,
        report: &dyn Reporter,
    ) -> Result<Vec<Planned>> {
        let mut artifacts = self.find_artifacts(nodes, lookup)?;
        let needs = Needs::of(&self.cluster.spec, nodes)?;
        let mut state = needs.read(&self.store)?;
        let mut planned = self.run_steps(nodes, &artifacts, &needs, &state, report)?;
        let downloads = match lookup {
            Lookup::Complete => self.fetcher(report).get(&wanted(&artifacts), Mode::Use)?,
            Lookup::Local | Lookup::NamesOnly => self.fetcher(report).peek(&wanted(&artifacts))?,
        };
        for artifacts in artifacts.values_mut() {
            artifacts.supply(&downloads)?;
        }
        let plan_with = |state: &State| self.run_steps(nodes, &artifacts, &needs, state, report);
        if !downloads.is_empty() {
            planned = plan_with(&state)?;
        }
        if issue == Issue::WhatIsMissing {
            if !needs.are_met(&state, Renewal::None)? {
                state = needs.issue(&self.store, Renewal::None)?;
                planned = plan_with(&state)?;
            }
            needs.check_expiry(&state)?;
            if let Some(token) = state.token.as_ref().filter(|_| needs.token) {
                report.notice(&token.expiry_notice());
            }
        }
        Ok(planned)
    }

    /// The downloads that the nodes' steps ask for.
    pub fn wants(&self, nodes: &[Node], report: &dyn Reporter) -> Result<BTreeSet<NeededDownload>> {
        let artifacts = self.find_artifacts(nodes, Lookup::Local)?;
        let needs = Needs::of(&self.cluster.spec, nodes)?;
        self.run_steps(nodes, &artifacts, &needs, &needs.read(&self.store)?, report)?;
        Ok(wanted(&artifacts))
    }

    pub fn fetcher<'a>(&'a self, report: &'a dyn Reporter) -> Fetcher<'a> {
        Fetcher {
            spec: &self.cluster.spec,
            options: &self.fetch,
            report,
        }
    }

    /// The spec's base image, downloaded if need be.
    pub fn base(&self, report: &dyn Reporter) -> Result<PathBuf> {
        let wants = self
            .cluster
            .spec
            .base
            .iter()
            .map(NeededDownload::base)
            .collect();
        let downloads = self.fetcher(report).get(&wants, Mode::Use)?;
        let base = downloads.into_values().find_map(|base| base.path);
        base.ok_or_else(|| {
            bad_input!("there is no base image; name one with --base, or set base.url and base.checksum in the spec")
        })
    }

    fn find_artifacts(&self, nodes: &[Node], lookup: Lookup) -> Result<Shared> {
        let lookup = match self.filter.wants_artifacts() {
            true => lookup,
            false => Lookup::NamesOnly,
        };
        let mut artifacts = BTreeMap::new();
        for node in nodes {
            if let Entry::Vacant(slot) = artifacts.entry(artifacts_key(node)) {
                slot.insert(Artifacts::find(node, lookup)?);
            }
        }
        Ok(artifacts)
    }

    fn run_steps(
        &self,
        nodes: &[Node],
        artifacts: &Shared,
        needs: &Needs,
        state: &State,
        report: &dyn Reporter,
    ) -> Result<Vec<Planned>> {
        let plan = |node: &Node| {
            report.cancellation().check()?;
            let (files, credentials) =
                (UserFiles::read(node)?, Credentials::of(node, needs, state)?);
            let artifacts = &artifacts[&artifacts_key(node)];
            steps::run(
                &Context::new(node, artifacts, &files, &credentials, &self.templates),
                &self.filter,
            )
        };
        // Collected in order first, so that the error shown is always the first node's.
        let planned: Vec<_> = nodes.par_iter().map(plan).collect();
        planned.into_iter().collect()
    }

    /// Shows each distinct warning once.
    pub fn warn(&self, planned: &[Planned], report: &dyn Reporter) {
        let cluster = &self.cluster;
        if cluster.spec.cluster.kubelet_serving.is_none()
            && cluster.kubelet_serving() == KubeletServing::SelfSigned
        {
            report.warn("some nodes join by token, so the API server will not verify kubelets' certificates; set cluster.kubeletServing to selfSigned to accept that, or to verified if you run an approver");
        }
        let mut seen = HashSet::new();
        for warning in planned
            .iter()
            .flat_map(|planned| &planned.warnings)
            .filter(|warning| seen.insert(*warning))
        {
            report.warn(warning);
        }
    }
}

/// Nodes with the same key use the same artifacts.
type Shared = BTreeMap<(Os, Arch, String), Artifacts>;

fn wanted(artifacts: &Shared) -> BTreeSet<NeededDownload> {
    artifacts.values().flat_map(Artifacts::wanted).collect()
}

fn artifacts_key(node: &Node) -> (Os, Arch, String) {
    (node.spec.os, node.arch, node.version.to_string())
}

pub struct Resolved<'a> {
    pub nodes: Vec<Node<'a>>,
    /// One for each node.
    pub plans: Vec<crate::plan::Plan>,
}

impl Project {
    /// `facts` is `None` where there is no base.
    pub fn plan<'a>(
        &'a self,
        names: &[String],
        facts: Option<&'a Facts>,
        _: &dyn Reporter,
    ) -> Result<Vec<Node<'a>>> {
        static UNKNOWN: std::sync::LazyLock<Facts> = std::sync::LazyLock::new(Facts::default);
        self.nodes(names, facts.unwrap_or(&UNKNOWN))
    }

    pub fn resolve<'a>(
        &'a self,
        nodes: Vec<Node<'a>>,
        report: &dyn Reporter,
    ) -> Result<Resolved<'a>> {
        let planned = self.plan_nodes(&nodes, Lookup::Complete, Issue::WhatIsMissing, report)?;
        self.warn(&planned, report);
        let plans = planned.into_iter().map(|node| node.plan).collect();
        Ok(Resolved { nodes, plans })
    }

    /// Plans before the base is opened, so that bad input is refused at once.
    pub fn check_without_base(&self, names: &[String], report: &dyn Reporter) -> Result<()> {
        let (project, lookup) = (self, Lookup::Local);
        let under = |arch, has_runtime: bool| {
            let facts = Facts {
                arch,
                runtime_programs: Vec::from_iter(has_runtime.then(|| "containerd".to_owned())),
                cni_bin_dir: has_runtime.then(|| "/opt/cni/bin".to_owned()),
                ..Facts::default()
            };
            let nodes = project.nodes(names, &facts)?;
            project.plan_nodes(&nodes, lookup, Issue::Nothing, report)
        };
        let arm = Some(Arch::Arm64);
        under(None, false).or_else(|error| {
            let mut others = [(None, true), (arm, false), (arm, true)].into_iter();
            let passed = others.find_map(|(arch, has_runtime)| under(arch, has_runtime).ok());
            passed.ok_or(error)
        })?;
        Ok(())
    }
}
