//! A component's `extraArgs` and `config`, read as its release takes them.

mod constraints;
mod fields;
mod flags;
mod gates;
mod limits;
mod merge;
mod paths;
mod types;

use std::collections::BTreeMap;
use std::fmt::Display;

use serde_json::{Value, json};

pub use gates::feature_gates;
pub use paths::{NamedPath, Use};

use super::args::matches_any;
use crate::node::steps::Context;
use crate::release::Component;
use crate::spec::{ExtraArgs, flag_name};
use limits::Objection;
use nodebake_core::document::{Origin, Tree, merge_patch};
use nodebake_core::values::only;

const CHECK_THE_HELP: &str = "check it against the release's own `--help`";

/// kube-proxy and the scheduler read these flags even beside `--config`.
const ALWAYS_READ: &[&str] = &["hostname-override", "logging-format", "leader-elect*"];

/// Reads one component's values, and reports what is wrong with them.
pub struct Reader<'a> {
    cx: &'a Context<'a>,
    component: Component,
}

#[derive(derive_more::Deref)]
pub struct Overrides<'a> {
    #[deref]
    reader: Reader<'a>,
    /// The user's flags, by their names without dashes.
    flags: BTreeMap<String, Flag>,
    /// The user's `config`, as a merge patch.
    config: Value,
}

struct Flag {
    written: String,
    /// `None` drops nodebake's own flag of this name.
    values: Option<Vec<String>>,
}

impl<'a> Overrides<'a> {
    pub fn of(cx: &'a Context, component: Component) -> Self {
        let reader = Reader { cx, component };
        let section = component.section();
        let flags = named_flags(cx, section, cx.node.spec.extra_args(component));
        let flags = flags.map(
            |NamedFlag {
                 name,
                 written,
                 values,
             }| {
                let values = values.filter(
                    |values| !matches!(values, [one] if constraints::is_left_out(component, &name, one)),
                );
                let values =
                    values.map(|values| reader.flag(&name, &["extraArgs", written], values));
                (
                    name,
                    Flag {
                        written: written.to_owned(),
                        values,
                    },
                )
            },
        );
        let config = component
            .fields()
            .zip(cx.node.written(&[section, "config"]));
        let config =
            config.and_then(
                |(table, tree)| match tree.get("apiVersion").and_then(Tree::text) {
                    // The tables are of the version that nodebake writes.
                    Some(version)
                        if component == Component::Scheduler
                            && !version.ends_with(cx.node.release.scheduler_api) =>
                    {
                        tree.typed(&[]).ok()
                    }
                    _ => reader.field(table, "", &["config"], tree),
                },
            );
        Self {
            flags: flags.collect(),
            config: config.filter(Value::is_object).unwrap_or(json!({})),
            reader,
        }
    }

    /// nodebake's configuration, without its nulls, with the user's merged in. The flags that the
    /// component would ignore beside it become its fields.
    pub fn config_over(&self, ours: &Value) -> Value {
        let mut config = Value::Null;
        merge_patch(&mut config, ours);
        merge_patch(&mut config, &self.config);
        for (name, flag) in &self.flags {
            let field = flags::field_of(self.component, self.minor(), name);
            if let (Some(flags::Field { path, kind }), Some(values), true) =
                (field, &flag.values, self.is_ignored_beside_config(name))
            {
                let items = values
                    .iter()
                    .flat_map(|value| value.split(','))
                    .filter(|item| !item.is_empty());
                let value = match kind {
                    "list" => Value::from_iter(items),
                    "map" => Value::from_iter(items.filter_map(|item| item.split_once('='))),
                    _ => values.last().map(String::as_str).into(),
                };
                let keys: Vec<_> = path.split('.').collect();
                let tree = Tree::from_value(value, &Origin::default()).under(&keys);
                let read = |table| self.field(table, "", &["extraArgs", &flag.written], &tree);
                merge_patch(
                    &mut config,
                    &self.component.fields().and_then(read).unwrap_or(json!({})),
                );
            }
        }
        // A list replaces nodebake's, which would lose the node's `taints`.
        let lists = (
            ours.get("registerWithTaints"),
            config.get_mut("registerWithTaints"),
        );
        if let (Some(Value::Array(ours)), Some(Value::Array(taints))) = lists {
            let lost: Vec<_> = ours
                .iter()
                .filter(|taint| !taints.is_empty() && !taints.contains(taint))
                .cloned()
                .collect();
            taints.extend(lost);
        }
        config
    }

    fn is_ignored_beside_config(&self, flag: &str) -> bool {
        matches!(self.component, Component::KubeProxy | Component::Scheduler)
            && !matches_any(ALWAYS_READ, flag)
            && !self.flags.contains_key("config")
            && flags::field_of(self.component, self.minor(), flag).is_some()
    }
}

/// One item of `extraArgs`.
pub struct NamedFlag<'a> {
    /// The name as the component has it.
    pub name: String,
    /// The name as the user wrote it.
    pub written: &'a str,
    /// `None` drops nodebake's own flag of this name.
    pub values: Option<&'a [nodebake_core::values::Line]>,
}

/// Refuses each key of `extra` that is not a flag's name, and yields the others.
pub fn named_flags<'a>(
    cx: &'a Context,
    section: &'a str,
    extra: &'a ExtraArgs,
) -> impl Iterator<Item = NamedFlag<'a>> {
    extra.0.iter().filter_map(move |(written, values)| {
        let name = flag_name(written);
        if !only(&name, "-.") {
            let keys = [section, "extraArgs", written];
            cx.refuse(
                cx.node
                    .fault(&keys, "this is not a flag's name; write `name: value`"),
            );
            return None;
        }
        Some(NamedFlag {
            name,
            written,
            values: values.as_deref(),
        })
    })
}

impl Reader<'_> {
    fn minor(&self) -> u64 {
        self.cx.node.version.minor
    }

    /// `keys` are those below the component's section.
    fn refuse(&self, keys: &[&str], message: impl Display) {
        let keys = [&[self.component.section()], keys].concat();
        self.cx.refuse(self.cx.node.fault(&keys, message));
    }

    fn warn(&self, keys: &[&str], cause: impl Display, remedy: impl Display) {
        let keys = [&[self.component.section()], keys].concat();
        self.cx.warn(self.cx.node.warning(&keys, cause, remedy));
    }

    fn report<T>(&self, keys: &[&str], result: Result<T, Objection>) -> Option<T> {
        match result {
            Ok(value) => return Some(value),
            Err(Objection::Certain(why)) => self.refuse(keys, why),
            Err(Objection::Likely(why)) => self.warn(keys, why, CHECK_THE_HELP),
        }
        None
    }
}
