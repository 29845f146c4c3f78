//! The user's flags and `config` for one component.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::reader::Reader;
use super::{NamedFlag, constraints, flags, named_flags};
use crate::node::steps::Context;
use crate::node::steps::kubernetes::args::matches_any;
use crate::release::Component;
use nodebake_core::document::{Origin, Tree, merge_patch};

/// kube-proxy and the scheduler read these flags even beside `--config`.
const ALWAYS_READ: &[&str] = &["hostname-override", "logging-format", "leader-elect*"];

#[derive(derive_more::Deref)]
pub struct Overrides<'a> {
    #[deref]
    reader: Reader<'a>,
    /// The user's flags, by their names without dashes.
    pub(super) flags: BTreeMap<String, Flag>,
    /// The user's `config`, as a merge patch.
    pub(super) config: Value,
}

pub(super) struct Flag {
    pub(super) written: String,
    /// `None` drops nodebake's own flag of this name.
    pub(super) values: Option<Vec<String>>,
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

    pub(super) fn is_ignored_beside_config(&self, flag: &str) -> bool {
        matches!(self.component, Component::KubeProxy | Component::Scheduler)
            && !matches_any(ALWAYS_READ, flag)
            && !self.flags.contains_key("config")
            && flags::field_of(self.component, self.minor(), flag).is_some()
    }
}
