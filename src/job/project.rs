//! A spec with its state and templates: everything needed to plan its nodes.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use nodebake_core::cache::{DigestCache, RunDigests};
use nodebake_core::error::Faults;
use nodebake_core::facts::BaseFacts;
use nodebake_core::report::Reporter;

use crate::fetch::resolve::{Addons, ReadArtifacts};
use crate::fetch::{CacheMode, FetchOptions, Fetcher};
use crate::node::inputs::manifests::Addon;
use crate::node::inputs::network_plugins;
use crate::node::network::{Network, default_plugin};
use crate::node::state::{StateOptions, Store};
use crate::node::steps::{Planner, TagFilter};
use crate::node::{Cluster, Node};
use crate::spec::NetworkPlugin;
use crate::spec::load::{Layers, Secrets};

/// The options of every command that plans nodes.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Inputs {
    #[command(flatten)]
    pub layers: Layers,

    #[command(flatten)]
    pub filter: TagFilter,

    /// A folder of templates that replace the built-in ones of the same name
    #[arg(long, value_name = "DIR", help_heading = "Steps")]
    pub templates: Option<PathBuf>,

    #[command(flatten)]
    pub state: StateOptions,

    #[command(flatten)]
    pub fetch: FetchOptions,

    #[arg(skip)]
    pub read: AlreadyRead,
}

/// Every copy of the inputs shares this, so that the specs of one run read a large file once.
#[derive(Clone, Default)]
pub struct AlreadyRead {
    digests: Arc<RunDigests>,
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
    /// The add-ons, if they were read to choose the pod network.
    pub(super) addons: Option<Addons>,
    fetch: FetchOptions,
}

impl Project {
    /// Opens the project even if some values are invalid: those are left out, and reported in
    /// `faults`.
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
            addons: None,
            fetch: inputs.fetch.clone(),
        };
        project.cluster.locked = project.fetcher(report).locked();
        faults.note(project.choose_network(secrets, report))?;
        Ok(project)
    }

    /// Chooses the pod network. A command that writes nodes downloads the add-ons if the choice
    /// depends on them.
    fn choose_network(&mut self, secrets: Secrets, report: &dyn Reporter) -> Result<()> {
        let spec = &self.cluster.spec;
        let remembered = self
            .cluster
            .has_static_bootstrap()
            .then(|| self.store.remembered_network(spec))
            .flatten();
        let mut addons = None;
        let addons_hold_one = || {
            let fetcher = self.fetcher(report);
            let get = |needed: &_| match secrets {
                Secrets::Read => fetcher.get(needed, CacheMode::Use),
                _ => fetcher.peek(needed),
            };
            let read = addons.insert(Addons::read(&self.cluster, &get, report));
            read.as_ref()
                .is_ok_and(|read| !network_plugins::find(&read.all).is_empty())
        };
        let plugin = spec
            .cluster
            .network_plugin
            .unwrap_or_else(|| default_plugin(spec, remembered.as_ref(), addons_hold_one));
        let has_all = |read: &Result<Addons>| {
            read.as_ref()
                .is_ok_and(|read| read.all.iter().all(Addon::is_available))
        };
        self.cluster.network = Network {
            plugin,
            is_new: remembered.is_none(),
            is_a_guess: plugin == NetworkPlugin::Bridge && !addons.iter().all(has_all),
            has_own_calico: plugin == NetworkPlugin::Calico && self.has_own_program("calico"),
        };
        // The command that needs the add-ons reads them again, and reports any error then.
        self.addons = match secrets {
            Secrets::Read => addons.transpose()?,
            _ => addons.and_then(Result::ok),
        };
        Ok(())
    }

    fn has_own_program(&self, name: &str) -> bool {
        let spec = &self.cluster.spec;
        let artifacts = &spec.artifacts;
        let folders = [
            &artifacts.binaries,
            &artifacts.linux_amd64.binaries,
            &artifacts.linux_arm64.binaries,
        ];
        let mut folders = folders.into_iter().flatten();
        folders.any(|folder| {
            spec.artifact_path(folder, &spec.kubernetes.version)
                .join(name)
                .is_file()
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
            cluster: &self.cluster,
            options: &self.fetch,
            report,
        }
    }
}
