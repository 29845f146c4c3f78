//! Merges the spec's files, the inventory, var files and `--set`, in that order.

mod defaults;
mod files;
pub mod inventory;
mod references;
pub mod var_file;

use std::path::{Path, PathBuf};

use anyhow::Result;
use nodebake_core::document::{self, Kind, Origin, Tree};
use nodebake_core::error::{Faults, refuse};
use nodebake_core::report::Reporter;
use serde_json::json;

use crate::spec::{ApiVersion, NetworkPlugin, Spec};
pub use references::Secrets;
use var_file::VarFiles;

pub const DEFAULT_FILE: &str = "nodebake.yaml";

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Spec")]
pub struct Layers {
    /// The spec, in YAML or JSON (repeatable; later files override earlier ones) [default: nodebake.yaml]
    #[arg(short = 'f', long = "file", value_name = "SPEC")]
    pub spec: Vec<PathBuf>,

    /// Whether the first file is the main one, even if a later file names the cluster.
    #[arg(skip)]
    pub is_listed: bool,

    /// An Ansible inventory (INI, YAML, or a folder of them), which overrides the spec
    #[arg(short, long, value_name = "FILE")]
    pub inventory: Option<PathBuf>,

    /// An image-builder JSON variable file, which overrides the inventory (repeatable; later ones win)
    #[arg(long = "var-file", value_name = "FILE")]
    pub var_files: Vec<PathBuf>,

    /// Change one setting, such as kubernetes.version=v1.34.3 (repeatable)
    #[arg(long, value_name = "PATH=VALUE")]
    pub set: Vec<String>,

    /// Fail on any warning, before anything is stored or published; for `verify`, on a check that warns
    #[arg(long)]
    pub strict: bool,
}

impl Layers {
    pub fn load(&self, report: &dyn Reporter) -> Result<Spec> {
        let mut faults = Faults::default();
        let spec = self.load_in_part(Secrets::Named, &mut faults, report)?;
        faults.check().map(|()| spec)
    }

    /// Loads the spec without the values that cannot be read, and adds those to `faults`.
    pub fn load_in_part(
        &self,
        secrets: Secrets,
        faults: &mut Faults,
        report: &dyn Reporter,
    ) -> Result<Spec> {
        if self.strict {
            report.warnings().make_fatal();
        }
        let mut files = files::read(&self.files()?, self.is_listed)?;
        let layer_files = files
            .as_mut()
            .map_or_else(Vec::new, |files| std::mem::take(&mut files.all));
        let (mut tree, file, is_layered) = match files {
            Some(files) => (files.tree, Some(files.main), files.is_layered),
            None => (empty_spec(), None, false),
        };
        let var_files = self.merge_over(&mut tree, file.is_some(), report)?;
        if file.is_none() {
            self.check_version_is_given(&tree)?;
        }
        let dir = match (file.as_deref().and_then(Path::parent), &self.inventory) {
            (Some(dir), _) => dir.to_owned(),
            (None, Some(path)) => inventory::folder(path),
            (None, None) => PathBuf::new(),
        };
        if let Some(late) = tree.get("extends") {
            refuse!(
                "{}: `extends` works only in a file; name further layers with -f",
                late.origin
            );
        }
        references::resolve(&mut tree, &dir, secrets, report)?;
        let mut spec = Spec::from_tree(tree, dir, faults)?;
        spec.file = file;
        spec.is_layered = is_layered;
        spec.layer_files = layer_files;
        spec.needs_no_secrets = secrets == Secrets::NotNeeded;
        var_files.review(&spec, report)?;
        if self.inventory.is_some() {
            warn_of_calico_without_manifest(&spec, report);
        }
        Ok(spec)
    }

    /// Merges the inventory, the var files and `--set` into `tree`. Returns the var files, which are
    /// reviewed once the spec has been parsed.
    fn merge_over(
        &self,
        tree: &mut Tree,
        has_file: bool,
        report: &dyn Reporter,
    ) -> Result<VarFiles> {
        let own_nodes = self
            .inventory
            .as_ref()
            .and_then(|_| tree.get("nodes").cloned());
        let mut merge = |layer: Tree| {
            if !has_file {
                tree.origin = layer.origin.clone();
            }
            tree.merge(layer);
        };
        if let Some(path) = &self.inventory {
            let mut layer = inventory::read(path, report)?;
            keep_groups(own_nodes.as_ref(), &mut layer);
            merge(layer);
        }
        let var_files = VarFiles::read(&self.var_files)?;
        if !self.var_files.is_empty() {
            merge(var_files.layer(!has_file && self.inventory.is_none())?);
            var_files.add_defaults(tree);
            var_files.add_roles(tree)?;
        }
        let apply = |setting: &String| document::apply_setting(tree, "--set", setting);
        Faults::gather(self.set.iter().map(apply))?;
        Ok(var_files)
    }

    /// Without a spec file, the message must name the variable that gives the version.
    fn check_version_is_given(&self, tree: &Tree) -> Result<()> {
        let kubernetes = tree.get("kubernetes");
        if kubernetes
            .and_then(|section| section.get("version"))
            .is_none()
        {
            let variable = if self.var_files.is_empty() {
                "kube_version"
            } else {
                "kubernetes_semver"
            };
            refuse!(
                "{}: no Kubernetes version is given; set {variable}, or add --set kubernetes.version=v1.34.3",
                tree.origin
            );
        }
        Ok(())
    }

    pub fn files(&self) -> Result<Vec<PathBuf>> {
        let default = Path::new(DEFAULT_FILE);
        match &self.spec[..] {
            [_, ..] => Ok(self.spec.clone()),
            [] if default.exists() => Ok(vec![default.into()]),
            [] if self.inventory.is_some() || !self.var_files.is_empty() => Ok(Vec::new()),
            [] => refuse!(
                "{DEFAULT_FILE}: there is no such file here; run `nodebake init`, or name a spec with -f"
            ),
        }
    }
}

/// The lowest layer when there is no spec file.
fn empty_spec() -> Tree {
    let origin = Origin::new("the spec", None);
    Tree::from_value(json!({"apiVersion": ApiVersion::V1}), &origin)
}

fn warn_of_calico_without_manifest(spec: &Spec, report: &dyn Reporter) {
    let cluster = &spec.cluster;
    if cluster.network_plugin == Some(NetworkPlugin::Calico)
        && cluster.addons.is_empty()
        && spec.artifacts.binaries.is_some()
    {
        report.warn(spec.warning(
            &["cluster", "networkPlugin"],
            "with `calico` in `artifacts.binaries` nodebake applies no manifest, so the nodes stay NotReady until one is applied",
            "put Calico's manifest in `cluster.addons`, or remove `calico` from `artifacts.binaries`",
        ));
    }
}

/// Adds each node's groups in the spec to its groups in the inventory's `layer`. Without this, the
/// merge would replace the spec's list.
fn keep_groups(below: Option<&Tree>, layer: &mut Tree) {
    let Some(Kind::Map(nodes)) = below.map(|nodes| &nodes.kind) else {
        return;
    };
    for (name, node) in nodes {
        let lists = (node.get("groups"), layer.at(&["nodes", name, "groups"]));
        if let (
            Some(Tree {
                kind: Kind::List(own),
                origin,
            }),
            Some(Tree {
                kind: Kind::List(more),
                ..
            }),
        ) = lists
        {
            let origin = origin.clone();
            let kind = Kind::List([&own[..], more].concat());
            layer.merge(Tree { origin, kind }.under(&["nodes", name, "groups"]));
        }
    }
}
