//! The merged spec, which knows where each of its settings was written.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use anyhow::Result;
use nodebake_core::document::{Kind, Origin, Tree, display_keys};
use nodebake_core::error::{BadInput, Faults, bad_input};
use nodebake_core::report::Warning;
use nodebake_core::secrets::{self, Secrecy, Secret};
use serde_json::Value;

use super::matrix::MatrixNames;
use super::settings::{Settings, within_node};

/// The settings, with `defaults` merged into each node, and where each of them was written.
#[derive(Debug, derive_more::Deref)]
pub struct Spec {
    #[deref]
    pub(super) settings: Settings,
    pub(super) tree: Tree,
    /// The keys of the values that could not be read, without `defaults` or the node's name.
    pub(super) unread: Vec<Vec<String>>,
    pub(super) matrix_names: MatrixNames,
    /// The folder that the spec's paths are relative to.
    pub dir: PathBuf,
    /// The main file. A spec that is made of an inventory or var files alone has none.
    pub file: Option<PathBuf>,
    /// Whether the spec is made of several files.
    pub is_layered: bool,
    /// The files of `-f` and `extends`, with the lowest layer first.
    pub layer_files: Vec<LayerFile>,

    /// Whether the command writes no node, and so can do without a private key that is unavailable.
    pub needs_no_secrets: bool,
    /// The certificates and keys that the spec names. Each is read once, so that the state and the
    /// steps see the same text.
    pub pem_files: nodebake_core::read_once::ReadOnce<PathBuf, String>,
}

/// A file of the spec, with the very bytes that were parsed, so that the provenance can name them.
#[derive(Debug)]
pub struct LayerFile {
    pub path: PathBuf,
    pub bytes: Vec<u8>,
}

impl Spec {
    /// Resolves a path that is relative to the spec.
    pub fn host_path(&self, path: impl AsRef<Path>) -> PathBuf {
        // Specs in different folders must come to the same path for a file that they share.
        let mut dir = self.dir.clone();
        let mut rest = path.as_ref();
        while let Ok(below) = rest.strip_prefix("..")
            && dir.file_name().is_some()
            && !dir.is_symlink()
        {
            dir.pop();
            rest = below;
        }
        let path = dir.join(rest);
        if path == Path::new("") {
            ".".into()
        } else {
            path
        }
    }

    /// A path of `artifacts`, in which `{version}` stands for a node's Kubernetes version.
    pub fn artifact_path(&self, path: &Path, version: &crate::release::Version) -> PathBuf {
        self.host_path(
            path.to_string_lossy()
                .replace("{version}", &version.to_string()),
        )
    }

    /// Fails if a secret that one of these nodes needs could not be read.
    pub fn check_secrets(&self, names: &[String]) -> Result<()> {
        let mut faults = Faults::default();
        let nodes = names
            .iter()
            .filter_map(|name| self.written(&["nodes", name]));
        let needed = nodes.chain(self.written(&["cluster"]));
        for (origin, secret) in needed.flat_map(Tree::secrets) {
            if let Secret::Withheld(withheld) = secret {
                let failure = withheld.failure.as_deref();
                let cause = failure.unwrap_or("this secret was not read");
                faults.add(&bad_input!("{origin}: {cause}"));
            }
        }
        faults.check()
    }

    /// The secrecy of whatever is made from the setting at `keys`.
    pub fn secrecy(&self, keys: &[&str]) -> Secrecy {
        self.written(keys).map(Tree::secrecy).unwrap_or_default()
    }

    /// Puts each withheld secret's reference back into [`Self::effective`], and masks the known
    /// secrets unless they are to be shown. Returns whether any was masked.
    pub fn hide_secrets(&self, effective: &mut Value, shows_known: bool) -> bool {
        hide_secrets(&self.tree, effective, shows_known)
    }

    pub fn origin(&self, keys: &[&str]) -> &Origin {
        self.tree.locate(keys)
    }

    /// The value at `keys` as it was written. A node's includes its `defaults`.
    pub fn written(&self, keys: &[&str]) -> Option<&Tree> {
        self.tree.at(keys)
    }

    /// `file:line: the.keys`, to begin a message with. It is the same for all the nodes that take
    /// the value from `defaults`, a group or a node with a matrix.
    pub fn place(&self, keys: &[&str]) -> String {
        let mut lower = vec![vec!["defaults"]];
        let groups = match keys {
            ["nodes", name, ..] => self.written(&["nodes", name, "groups"]),
            _ => None,
        };
        let groups = (0..).map_while(|index: usize| groups?.get(&index.to_string())?.text());
        lower.extend(groups.map(|name| vec!["groups", name]));
        let shared = match keys {
            ["nodes", _, rest @ ..] if !rest.is_empty() => lower
                .iter()
                .map(|start| [start, rest].concat())
                .find(|candidate| {
                    self.written(candidate)
                        .is_some_and(|value| Some(value) == self.written(keys))
                }),
            _ => None,
        };
        let of_matrix = || match keys {
            ["nodes", name, rest @ ..] if !rest.is_empty() => {
                Some([&["nodes", self.matrix_names.get(*name)?.as_str()], rest].concat())
            }
            _ => None,
        };
        let shown = display_keys(shared.or_else(of_matrix).as_deref().unwrap_or(keys));
        let origin = self.origin(keys);
        // If the whole section is absent, the nearest line would be the file's first, which has nothing to do with it.
        match keys.first() {
            Some(section) if self.written(&[section]).is_none() => {
                format!("{}: {shown}", origin.source)
            }
            _ => format!("{origin}: {shown}"),
        }
    }

    /// Returns a bad-input error for the setting at `keys`. The error has no message if it only
    /// results from an unreadable value, which is reported already.
    pub fn fault(&self, keys: &[&str], message: impl Display) -> anyhow::Error {
        let own = within_node(keys);
        let follows = |unread: &Vec<String>| {
            unread == own
                || unread
                    .split_last()
                    .is_some_and(|(_, parent)| parent == own && !own.is_empty())
        };
        if self.unread.iter().any(follows) {
            BadInput(Vec::new()).into()
        } else {
            bad_input!("{}: {message}", self.place(keys))
        }
    }

    pub fn warning(&self, keys: &[&str], cause: impl Display, remedy: impl Display) -> Warning {
        Warning::new(self.place(keys), cause, remedy)
    }

    /// The spec with its defaults filled in. Read back, it gives the same settings.
    pub fn effective(&self) -> Result<Value> {
        let mut value = serde_json::to_value(&self.settings)?;
        drop_unset(&mut value);
        Ok(value)
    }
}

fn hide_secrets(written: &Tree, value: &mut Value, shows_known: bool) -> bool {
    let below: Vec<(&Tree, &mut Value)> = match (&written.kind, value) {
        (Kind::Map(trees), Value::Object(map)) => map
            .iter_mut()
            .filter_map(|(key, value)| Some((trees.get(key)?, value)))
            .collect(),
        (Kind::List(trees), Value::Array(items)) => trees.iter().zip(items).collect(),
        // A list of one item is printed as that item.
        (Kind::List(trees), value) => trees.iter().zip([value]).collect(),
        (_, value) => {
            match written.secret() {
                Some(Secret::Withheld(withheld)) => *value = withheld.source.reference(),
                Some(Secret::Known { .. }) if !shows_known => *value = secrets::MASK.into(),
                _ => {}
            }
            return *value == secrets::MASK;
        }
    };
    let mut has_masked = false;
    for (written, value) in below {
        has_masked |= hide_secrets(written, value, shows_known);
    }
    has_masked
}

/// Removes the keys whose value is null.
fn drop_unset(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_unset),
        Value::Object(map) => map.retain(|key, value| {
            // In these settings a null drops nodebake's own value, so it must stay.
            let free_form = [
                "admission",
                "extraArgs",
                "config",
                "sysctls",
                "tags",
                "values",
            ]
            .contains(&key.as_str());
            // A map with `roles` is a node or certificate that happens to have one of those names.
            if !free_form || value.get("roles").is_some() {
                drop_unset(value);
            }
            !value.is_null()
        }),
        _ => {}
    }
}
