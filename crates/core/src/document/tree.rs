//! The tree of values, and how layers of it merge.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::Origin;
use crate::secrets::{Secrecy, Secret};

pub const REFERENCES: [&str; 3] = ["fromEnv", "fromFile", "literal"];

#[derive(Clone, Debug, PartialEq)]
pub struct Tree {
    pub origin: Origin,
    pub kind: Kind,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    Null,
    /// A single value. A typed field parses `text`, so `0755` and `1.10` keep their digits. A free-form field takes
    /// `value`.
    Scalar {
        text: String,
        value: Value,
        /// The secret, if the value is one. If it is withheld, `text` and `value` hold a placeholder.
        secret: Option<Secret>,
    },
    List(Vec<Tree>),
    Map(BTreeMap<String, Tree>),
}

impl Tree {
    pub fn from_value(value: Value, origin: &Origin) -> Self {
        let child = |value| Self::from_value(value, origin);
        let kind = match value {
            Value::Null => Kind::Null,
            Value::Array(items) => Kind::List(items.into_iter().map(child).collect()),
            Value::Object(map) => Kind::Map(
                map.into_iter()
                    .map(|(key, value)| (key, child(value)))
                    .collect(),
            ),
            Value::String(text) => Kind::Scalar {
                value: text.as_str().into(),
                text,
                secret: None,
            },
            value => Kind::Scalar {
                text: value.to_string(),
                value,
                secret: None,
            },
        };
        Self {
            origin: origin.clone(),
            kind,
        }
    }

    pub fn empty_map(origin: &Origin) -> Self {
        Self::from_value(Value::Object(serde_json::Map::new()), origin)
    }

    /// Wraps this tree in one map for each key, so that it is found at `keys`.
    pub fn under(self, keys: &[&str]) -> Self {
        keys.iter().rev().fold(self, |tree, key| Self {
            origin: tree.origin.clone(),
            kind: Kind::Map([((*key).to_owned(), tree)].into()),
        })
    }

    /// Merges `value` at a path such as `cluster.name`, whose keys hold no dots.
    pub fn merge_at(&mut self, path: &str, value: Self) {
        let keys: Vec<_> = path.split('.').collect();
        self.merge(value.under(&keys));
    }

    /// Like [`Self::merge_at`], for a plain value that comes from `origin`.
    pub fn set(&mut self, path: &str, value: impl Into<Value>, origin: &Origin) {
        self.merge_at(path, Self::from_value(value.into(), origin));
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        match &self.kind {
            Kind::Map(map) => map.get(key),
            Kind::List(items) => items.get(key.parse::<usize>().ok()?),
            _ => None,
        }
    }

    pub fn at(&self, keys: &[&str]) -> Option<&Self> {
        keys.iter().try_fold(self, |tree, key| tree.get(key))
    }

    /// Removes the value at `keys`, and returns whether there was one.
    pub fn remove(&mut self, keys: &[String]) -> bool {
        let index = |key: &String, length| key.parse().ok().filter(|index| *index < length);
        match (&mut self.kind, keys) {
            (Kind::Map(map), [key]) => map.remove(key).is_some(),
            (Kind::List(items), [key]) => index(key, items.len())
                .map(|position| items.remove(position))
                .is_some(),
            (Kind::Map(map), [key, rest @ ..]) => {
                map.get_mut(key).is_some_and(|child| child.remove(rest))
            }
            (Kind::List(items), [key, rest @ ..]) => {
                let item =
                    index(key, items.len()).and_then(|position: usize| items.get_mut(position));
                item.is_some_and(|item| item.remove(rest))
            }
            _ => false,
        }
    }

    pub fn text(&self) -> Option<&str> {
        match &self.kind {
            Kind::Scalar { text, .. } => Some(text),
            _ => None,
        }
    }

    pub fn secret(&self) -> Option<&Secret> {
        match &self.kind {
            Kind::Scalar { secret, .. } => secret.as_ref(),
            _ => None,
        }
    }

    /// Makes this value a secret, if it is a scalar.
    pub fn mark_secret(&mut self, mark: Secret) {
        if let Kind::Scalar { secret, .. } = &mut self.kind {
            *secret = Some(mark);
        }
    }

    /// Each secret at or below this value, with where it was written.
    pub fn secrets(&self) -> Vec<(&Origin, &Secret)> {
        match &self.kind {
            Kind::Null => Vec::new(),
            Kind::Scalar { secret, .. } => secret.iter().map(|own| (&self.origin, own)).collect(),
            Kind::List(items) => items.iter().flat_map(Self::secrets).collect(),
            Kind::Map(map) => map.values().flat_map(Self::secrets).collect(),
        }
    }

    /// The secrecy of whatever is made from this value.
    pub fn secrecy(&self) -> Secrecy {
        let secrets = self.secrets().into_iter();
        secrets.map(|(_, secret)| secret.secrecy()).collect()
    }

    /// Calls `visit` on each value with its keys, from the top down. `visit` returns whether to go
    /// below that value.
    pub fn walk(
        &mut self,
        keys: &mut Vec<String>,
        visit: &mut dyn FnMut(&[String], &mut Self) -> bool,
    ) {
        if !visit(keys, self) {
            return;
        }
        let below: Vec<(String, &mut Self)> = match &mut self.kind {
            Kind::List(items) => items
                .iter_mut()
                .enumerate()
                .map(|(index, item)| (index.to_string(), item))
                .collect(),
            Kind::Map(map) => map
                .iter_mut()
                .map(|(key, child)| (key.clone(), child))
                .collect(),
            Kind::Null | Kind::Scalar { .. } => return,
        };
        for (key, tree) in below {
            keys.push(key);
            tree.walk(keys, visit);
            keys.pop();
        }
    }

    /// Returns the origin of each value whose text is exactly `wanted`.
    pub fn origins_of(&self, wanted: &str) -> Vec<&Origin> {
        match &self.kind {
            Kind::Scalar { text, .. } if text == wanted => vec![&self.origin],
            Kind::List(items) => items
                .iter()
                .flat_map(|item| item.origins_of(wanted))
                .collect(),
            Kind::Map(map) => map
                .values()
                .flat_map(|child| child.origins_of(wanted))
                .collect(),
            _ => Vec::new(),
        }
    }

    /// A measure of what a copy costs: the length of the text, and a fixed amount for each value.
    pub fn weight(&self) -> usize {
        64 + match &self.kind {
            Kind::Null => 0,
            Kind::Scalar { text, .. } => text.len(),
            Kind::List(items) => items.iter().map(Self::weight).sum(),
            Kind::Map(map) => map
                .iter()
                .map(|(key, child)| key.len() + child.weight())
                .sum(),
        }
    }

    /// Where the value at `keys` was written, or else the nearest value above it.
    pub fn locate(&self, keys: &[&str]) -> &Origin {
        let below = |(key, rest): (&&str, _)| Some(self.get(key)?.locate(rest));
        keys.split_first().and_then(below).unwrap_or(&self.origin)
    }

    /// Merges `upper` over this tree. Maps merge, `files` merge by path, and anything else replaces. A null is kept: it
    /// unsets a typed key, and in [`Overrides`](super::Overrides) it drops one of nodebake's defaults.
    pub fn merge(&mut self, upper: Self) {
        // A reference to a secret is one value, although it is written as a map.
        let is_reference = REFERENCES.iter().any(|key| self.get(key).is_some())
            && REFERENCES.iter().any(|key| upper.get(key).is_some());
        match (&mut self.kind, upper.kind) {
            (Kind::Map(lower), Kind::Map(upper))
                if !is_reference || lower.len() + upper.len() > 2 =>
            {
                for (key, value) in upper {
                    match lower.get_mut(&key) {
                        Some(below) if key == "files" => below.merge_by_path(value),
                        Some(below) => below.merge(value),
                        None => drop(lower.insert(key, value)),
                    }
                }
            }
            (_, kind) => {
                *self = Self {
                    origin: upper.origin,
                    kind,
                }
            }
        }
    }

    fn merge_by_path(&mut self, mut upper: Self) {
        fn path(file: &Tree) -> Option<&str> {
            file.get("path")?.text()
        }
        if let (Kind::List(lower), Kind::List(files)) = (&mut self.kind, &mut upper.kind) {
            let replaced: BTreeSet<_> = files.iter().filter_map(path).collect();
            lower.retain(|old| path(old).is_some_and(|path| !replaced.contains(path)));
            files.splice(0..0, lower.drain(..));
        }
        self.merge(upper);
    }
}
