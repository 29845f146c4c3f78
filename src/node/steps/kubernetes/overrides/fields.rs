//! Reads a component's `config` by the types of its release.

use nodebake_core::document::{Kind, Tree};
use nodebake_core::error::nearest_names;
use serde_json::{Map, Value};

use super::limits::{self, Objection};
use super::reader::Reader;
use super::{constraints, gates, types};
use crate::release::{Component, Presence, Table};

impl Reader<'_> {
    /// Reads the value at `keys` as its type. `path` is the value's name in the release table. Returns `None`
    /// for a value that is refused.
    pub(super) fn field(
        &self,
        table: &Table,
        path: &str,
        keys: &[&str],
        tree: &Tree,
    ) -> Option<Value> {
        let kind = match table.presence(path, self.minor()) {
            _ if path.is_empty() => "object",
            Presence::Has(kind) => kind,
            absent => {
                if tree.kind != Kind::Null {
                    self.no_such_field(table, path, keys, &absent);
                }
                "any"
            }
        };
        let below = |name: &str, key: &str, tree: &Tree| {
            let path = format!("{path}{}{name}", if path.is_empty() { "" } else { "." });
            self.field(table, &path, &[keys, &[key]].concat(), tree)
        };
        let expected = match (kind, &tree.kind) {
            ("any", _) | (_, Kind::Null) => return tree.typed(&[]).ok(),
            ("object", Kind::Map(map)) => {
                // A key with a dot in it would look like the path of another field, so its dots become the
                // look-alike U+2024.
                let name = |key: &str| key.replace('.', "․");
                let entries = map
                    .iter()
                    .filter_map(|(key, child)| Some((key.clone(), below(&name(key), key, child)?)));
                let entries: Map<_, _> = entries.collect();
                return (!entries.is_empty() || map.is_empty()).then(|| entries.into());
            }
            ("map", Kind::Map(map)) => {
                let entries = map.iter().filter_map(|(key, tree)| {
                    let value = below("*", key, tree)?;
                    self.map_entry(path, &[keys, &[key]].concat(), key, value)
                });
                return Some(Value::Object(entries.collect()));
            }
            ("list", Kind::List(items)) => {
                let items = items.iter().enumerate();
                return Some(
                    items
                        .filter_map(|(index, item)| below("*", &index.to_string(), item))
                        .collect(),
                );
            }
            ("list", _) => {
                let item = self.field(table, &format!("{path}.*"), keys, tree);
                return Some(Value::from_iter(item));
            }
            ("object" | "map", _) => "a map of `key: value` lines",
            (_, Kind::Scalar { text, .. })
                if constraints::is_left_out(self.component, path, text) =>
            {
                return None;
            }
            (_, Kind::Scalar { text, .. }) => return self.scalar(kind, path, keys, text),
            (_, Kind::List(_) | Kind::Map(_)) => "one value",
        };
        self.refuse(keys, format!("expected {expected}"));
        None
    }

    /// Reads a single value of the flag or field `name`, and checks its limits.
    pub(super) fn scalar(
        &self,
        kind: &str,
        name: &str,
        keys: &[&str],
        text: &str,
    ) -> Option<Value> {
        let value = self.report(
            keys,
            types::parse_as(kind, text).map_err(Objection::Certain),
        )?;
        let checked = limits::check(self.component, self.minor(), name, &types::as_text(&value));
        let is_refused = matches!(checked, Err(Objection::Certain(_)));
        match self.report(keys, checked) {
            Some(text) if value.is_string() => Some(text.into()),
            _ => Some(value).filter(|_| !is_refused),
        }
    }

    pub(super) fn map_entry(
        &self,
        name: &str,
        keys: &[&str],
        key: &str,
        value: Value,
    ) -> Option<(String, Value)> {
        if let ("featureGates" | "feature-gates", Some(is_on)) = (name, value.as_bool()) {
            let version = self.cx.node.version;
            self.report(
                keys,
                gates::check(Some(self.component), version, key, is_on),
            );
        }
        let key = if value.is_null() {
            key.into()
        } else {
            self.scalar("text", &format!("{name}.KEY"), keys, key)?
        };
        Some((types::as_text(&key), value))
    }

    /// Reports a field that the release does not have. Only the scheduler refuses an unknown field; the other
    /// components ignore it.
    fn no_such_field(&self, table: &Table, path: &str, keys: &[&str], presence: &Presence) {
        let component = self.component;
        let minor = self.minor();
        let (cause, remedy) = match presence {
            Presence::Gone(when) => (format!("this field was removed {when}"), "remove it".into()),
            Presence::Later(first) => (
                format!("{component} 1.{minor} has no such field yet (1.{first} does)"),
                "remove it".into(),
            ),
            _ => {
                let (parent, name) = split(path);
                let paths = || table.of(minor).map(|(known, _)| known);
                let siblings = paths()
                    .map(split)
                    .filter(|(table, _)| *table == parent)
                    .map(|(_, sibling)| sibling);
                let elsewhere = paths()
                    .find(|known| split(known).1 == name || *known == name.replace('․', "."));
                let nearest = elsewhere.or(nearest_names(name, siblings).first().copied());
                (
                    format!("{component} 1.{minor} has no such field"),
                    nearest.map_or("remove it".into(), |known| {
                        format!("did you mean `{known}`?")
                    }),
                )
            }
        };
        if component == Component::Scheduler && minor >= 18 && minor <= self.cx.node.release.minor {
            self.refuse(keys, format!("{cause}, and it would not start; {remedy}"))
        } else {
            self.warn(keys, format!("{cause}, so it has no effect"), remedy)
        }
    }
}

fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('.').unwrap_or(("", path))
}
