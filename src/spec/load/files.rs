//! The spec's own files: those of `-f`, and those that each `extends`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use nodebake_core::document::{self, Kind, OneOrMore, Tree, starts_as};
use nodebake_core::error::{bad_input, refuse};
use nodebake_core::publish::parent;
use nodebake_core::text;

use crate::spec::{ApiVersion, LayerFile, within_node};

const MAX_FILES: usize = 64;

/// The settings that name files of this machine. A node's are the same under `defaults` and in a group.
#[rustfmt::skip]
const PATHS: [&str; 27] = [
    "artifacts.binaries", "artifacts.images", "artifacts.ca", "artifacts.*.binaries", "artifacts.*.images", "base.path",
    "cluster.addons.*.path", "cluster.addons.*.valuesFiles", "cluster.networkChart.valuesFiles", "cluster.audit.policy", "cluster.oidc.ca",
    "cluster.etcd.external.ca", "cluster.etcd.external.cert", "cluster.etcd.external.key", "pki.ca.cert", "pki.ca.key",
    "containerd.configFile", "files.*.source", "osPackages.repositories.*.file", "osPackages.repositories.*.key",
    "packages", "run.*.source", "run.*.with", "run.*.ansible.playbook", "run.*.ansible.rolesPath", "trustedCas",
    "cluster.addons.*",
];
/// These settings name a file of this machine if there is one, and otherwise something from elsewhere.
const PATHS_IF_THERE: [&str; 4] = [
    "run.*.ansible.roles",
    "cluster.addons.*.chart",
    "cluster.networkChart.chart",
    "cluster.addons.*.kustomize",
];

pub struct SpecFiles {
    pub tree: Tree,
    /// The state and the lock file lie beside this file, and every path in the tree is relative to
    /// it.
    pub main: PathBuf,
    pub is_layered: bool,
    /// Every file, with the lowest layer first.
    pub all: Vec<LayerFile>,
}

struct Layer {
    file: PathBuf,
    bytes: Vec<u8>,
    tree: Tree,
}

/// Merges the files, or returns `None` if there are none. The main file is the last that names the
/// cluster, or else the first.
pub fn read(files: &[PathBuf], is_first_main: bool) -> Result<Option<SpecFiles>> {
    let mut layers = Vec::new();
    let mut main = files.first();
    for file in files {
        let below = layers.len();
        gather(file, &mut Vec::new(), &mut layers)?;
        if !is_first_main
            && layers
                .iter()
                .skip(below)
                .any(|layer| layer.tree.at(&["cluster", "name"]).is_some())
        {
            main = Some(file);
        }
    }
    let (Some(main), Some(top)) = (main, layers.last()) else {
        return Ok(None);
    };
    let mut merged = Tree::empty_map(&top.tree.origin);
    let is_layered = layers.len() > 1;
    let mut all = Vec::new();
    for Layer {
        file,
        bytes,
        mut tree,
    } in layers
    {
        if let Some(prefix) = relative_path(parent(main), parent(&file)) {
            rebase(&mut tree, &prefix, parent(&file));
        }
        // A bare `name:` deletes a lower layer's node, and is otherwise a node with no settings.
        let below = merged.get("nodes");
        tree.walk(&mut Vec::new(), &mut |keys, node| {
            if let ([_, name], Kind::Null) = (keys, &node.kind)
                && below.and_then(|nodes| nodes.get(name)).is_none()
            {
                *node = Tree::empty_map(&node.origin);
            }
            keys.len() < 2 && keys.iter().all(|key| key == "nodes")
        });
        merged.merge(tree);
        all.push(LayerFile { path: file, bytes });
    }
    if merged.get("apiVersion").is_none() {
        refuse!(
            "{}: this is not a nodebake spec; it must have `apiVersion: {}`",
            merged.origin,
            ApiVersion::V1
        );
    }
    Ok(Some(SpecFiles {
        tree: merged,
        main: main.clone(),
        is_layered,
        all,
    }))
}

/// Adds the layers below `file`, and then itself. `above` has the files that led here.
fn gather(file: &Path, above: &mut Vec<PathBuf>, layers: &mut Vec<Layer>) -> Result<()> {
    let name = file.display().to_string();
    let bytes = text::bytes(file)?;
    let mut tree = document::parse(&text::decode(&bytes, &name)?, &name)?;
    // The version is checked first, as another version's keys would only give misleading errors.
    tree.get("apiVersion")
        .map(|version| version.typed::<ApiVersion>(&["apiVersion"]))
        .transpose()?;
    tree.origin.check_limit(
        layers.len() + above.len() + 1,
        MAX_FILES,
        "the spec has more files",
    )?;
    let extends = tree
        .get("extends")
        .filter(|extends| extends.kind != Kind::Null);
    let parents: Option<OneOrMore<PathBuf>> = extends
        .map(|extends| extends.typed(&["extends"]))
        .transpose()?;
    above.push(file.to_owned());
    for (index, name) in parents.iter().flat_map(|names| names.iter()).enumerate() {
        let origin = tree.locate(&["extends", &index.to_string()]);
        let path = file.with_file_name("").join(name);
        let real = path.canonicalize().map_err(|error| {
            bad_input!("{origin}: extends: cannot read {}: {error}; correct the path, which is relative to this file", path.display())
        })?;
        let is_same_file = |other: &PathBuf| other.canonicalize().is_ok_and(|other| other == real);
        if let Some(start) = above.iter().position(is_same_file) {
            let cycle: Vec<_> = above
                .iter()
                .skip(start)
                .chain([&path])
                .map(|step| step.display().to_string())
                .collect();
            refuse!(
                "{origin}: extends: these files form a cycle: {}; remove one of them from `extends`",
                cycle.join(" -> ")
            );
        }
        // A second copy would undo what the files between the two have changed.
        if !layers.iter().any(|layer| is_same_file(&layer.file)) {
            let short = relative_path(Path::new("."), parent(&path))
                .unwrap_or_default()
                .join(path.file_name().unwrap_or_default());
            gather(
                if path.is_absolute() { &path } else { &short },
                above,
                layers,
            )?;
        }
    }
    above.pop();
    tree.remove(&["extends".into()]);
    layers.push(Layer {
        file: file.to_owned(),
        bytes,
        tree,
    });
    Ok(())
}

/// Returns the path from one folder to another, if they differ.
fn relative_path(from: &Path, to: &Path) -> Option<PathBuf> {
    let path = pathdiff::diff_paths(to.canonicalize().ok()?, from.canonicalize().ok()?)?;
    (path != Path::new("")).then_some(path)
}

/// Puts `prefix` before each relative path in a file of the folder `dir`.
fn rebase(tree: &mut Tree, prefix: &Path, dir: &Path) {
    tree.walk(&mut Vec::new(), &mut |keys, value| {
        let Some(text) = value.text().filter(|text| !text.contains("://")) else {
            return keys.last().is_none_or(|key| key != "literal");
        };
        let own = within_node(keys);
        let is_item = own.last().is_some_and(|key| key.parse::<usize>().is_ok());
        let is_at = |pattern: &&str| {
            let length = pattern.split('.').count();
            starts_as(own, pattern) && (own.len() == length || (is_item && own.len() == length + 1))
        };
        let is_secret = keys.last().is_some_and(|key| key == "fromFile");
        if is_secret
            || PATHS.iter().any(is_at)
            || (PATHS_IF_THERE.iter().any(is_at) && dir.join(text).exists())
        {
            *value = Tree::from_value(prefix.join(text).to_string_lossy().into(), &value.origin);
        }
        false
    });
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_key_that_holds_a_path_is_in_the_table() {
        let field = regex::Regex::new(r"(?m)^ {8}(\w+): .*(PathBuf|PemSource)").unwrap();
        let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src/spec")).unwrap();
        let paths = files.map(|entry| entry.unwrap().path());
        let text: String = paths
            .filter(|path| path.is_file())
            .map(|path| std::fs::read_to_string(path).unwrap())
            .collect();
        let mut keys: Vec<_> = field
            .captures_iter(&text)
            .map(|found| found[1].replace('_', ""))
            .collect();
        keys.retain(|key| key != "extends" && key != "fromfile");
        let mut listed: Vec<_> = super::PATHS
            .iter()
            .map(|pattern| pattern.rsplit('.').next().unwrap().to_lowercase())
            .collect();
        listed.retain(|key| key != "*");
        keys.sort();
        listed.sort();
        assert_eq!(keys, listed);
    }
}
