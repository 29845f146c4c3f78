//! A spec with its state and templates: everything needed to plan its nodes.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;

use crate::cache::{DigestCache, Remembered};
use crate::error::Faults;
use crate::facts::BaseFacts;
use crate::fetch::{FetchOptions, Fetcher};
use crate::load::{Layers, Secrets};
use crate::node::{Cluster, Node};
use crate::report::Reporter;
use crate::resolve::ReadArtifacts;
use crate::state::{StateOptions, Store};
use crate::steps::{Planner, TagFilter};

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

    #[arg(skip)]
    pub read: AlreadyRead,
}

/// Every copy of the inputs shares it, so that the specs of one run read a large file once.
#[derive(Clone, Default)]
pub struct AlreadyRead {
    digests: Arc<Remembered>,
    artifacts: Arc<ReadArtifacts>,
}

impl std::fmt::Debug for AlreadyRead {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("AlreadyRead")
    }
}

pub struct Project {
    pub cluster: Cluster,
    pub store: Store,
    pub planner: Planner,
    pub digests: DigestCache,
    pub(super) artifacts: Arc<ReadArtifacts>,
    fetch: FetchOptions,
}

impl Project {
    /// Leaves out the values that it adds to `faults`.
    pub(super) fn open_in_part(
        inputs: &Inputs,
        secrets: Secrets,
        faults: &mut Faults,
        report: &dyn Reporter,
    ) -> Result<Self> {
        let spec = inputs.layers.load_in_part(secrets, faults, report)?;
        let mut project = Self {
            planner: Planner::new(&inputs.filter, inputs.templates.as_deref())?,
            store: Store::new(&inputs.state, &spec),
            cluster: Cluster::new(spec, faults)?,
            digests: DigestCache::within(
                inputs.fetch.cache_dir().ok(),
                Arc::clone(&inputs.read.digests),
            ),
            artifacts: Arc::clone(&inputs.read.artifacts),
            fetch: inputs.fetch.clone(),
        };
        project.cluster.held = project.fetcher(report).held();
        Ok(project)
    }

    pub fn names(&self) -> Vec<String> {
        Vec::from_iter(self.cluster.spec.nodes.keys().map(ToString::to_string))
    }

    /// The named node, or every node.
    pub fn one_or_all(&self, name: Option<&str>) -> Vec<String> {
        name.map_or_else(|| self.names(), |name| vec![name.to_owned()])
    }

    pub fn nodes<'a>(&'a self, names: &[String], base: BaseFacts<'a>) -> Result<Vec<Node<'a>>> {
        names
            .iter()
            .map(|name| self.cluster.node(name, base))
            .collect()
    }

    pub fn fetcher<'a>(&'a self, report: &'a dyn Reporter) -> Fetcher<'a> {
        Fetcher {
            spec: &self.cluster.spec,
            options: &self.fetch,
            report,
        }
    }
}
