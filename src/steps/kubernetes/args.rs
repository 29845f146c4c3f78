//! A component's flags.

use std::collections::BTreeMap;

use anyhow::Result;

use crate::release::{Component, FlagStatus};
use crate::spec::ExtraArgs;
use crate::steps::Context;
use crate::values::only;

/// By name, without dashes. A flag with several values is repeated.
#[derive(Default)]
pub struct Args(BTreeMap<String, Vec<String>>);

impl Args {
    pub fn set(&mut self, name: &str, value: impl ToString) -> &mut Self {
        self.0.insert(name.to_owned(), vec![value.to_string()]);
        self
    }

    pub fn set_if(&mut self, wanted: bool, name: &str, value: impl ToString) -> &mut Self {
        if wanted { self.set(name, value) } else { self }
    }

    pub fn set_feature_gates(&mut self, gates: &BTreeMap<String, bool>) -> &mut Self {
        let list: Vec<_> = gates
            .iter()
            .map(|(name, on)| format!("{name}={on}"))
            .collect();
        self.set_if(!list.is_empty(), "feature-gates", list.join(","))
    }

    /// Lays the user's `extraArgs` over these. `section` is their key in the node's settings.
    /// With a `component`, each flag is checked against the node's release.
    pub fn with_extra(
        mut self,
        cx: &Context,
        section: &str,
        component: Option<Component>,
        extra: &ExtraArgs,
    ) -> Result<Self> {
        let node = cx.node;
        for (written, values) in &extra.0 {
            let keys = [section, "extraArgs", written];
            // The components read `_` in a flag's name as `-`.
            let name = written.trim_start_matches('-').replace('_', "-");
            if !only(&name, "-.") {
                return Err(node.fault(&keys, "this is not a flag's name; write `name: value`"));
            }
            let Some(values) = values else {
                self.0.remove(&name);
                continue;
            };
            match component
                .map(|component| component.flag_status(&name, node.version.minor, !node.is_linux()))
            {
                Some(FlagStatus::Refused(why)) => return Err(node.fault(&keys, why)),
                Some(FlagStatus::Doubtful(why)) => {
                    cx.warn(format!("{}: {why}", node.origin(&keys)))
                }
                Some(FlagStatus::Accepted) | None => {}
            }
            self.0
                .insert(name, values.iter().map(ToString::to_string).collect());
        }
        Ok(self)
    }

    /// The value that the component would use.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name)?.last().map(String::as_str)
    }

    /// Moves one flag out, as words.
    pub fn take(&mut self, name: &str) -> Vec<String> {
        Self(self.0.remove_entry(name).into_iter().collect()).words()
    }

    /// Each as `--name=value`, so that an empty value survives.
    pub fn words(&self) -> Vec<String> {
        self.0
            .iter()
            .flat_map(|(name, values)| values.iter().map(move |value| format!("--{name}={value}")))
            .collect()
    }
}
