//! A component's flags.

use std::collections::BTreeMap;

use anyhow::Result;

use crate::release::{Component, FlagStatus};
use crate::spec::{ExtraArgs, NodeSpec};
use crate::steps::Context;
use crate::values::only;

/// By name, without dashes. A flag with several values is repeated.
#[derive(Clone, Default)]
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
        self.set_list(
            "feature-gates",
            gates.iter().map(|(name, on)| format!("{name}={on}")),
        )
    }

    /// With commas between the items. With no items, the flag is left out.
    pub fn set_list(
        &mut self,
        name: &str,
        items: impl IntoIterator<Item = impl ToString>,
    ) -> &mut Self {
        let list = super::joined(items);
        self.set_if(!list.is_empty(), name, list)
    }

    /// Lays the user's `extraArgs` for the component over these, each checked against the release.
    pub fn with_extra(self, cx: &Context, component: Component) -> Result<Self> {
        let (section, extra) = section(cx.node.spec, component);
        self.with(cx, section, Some(component), extra)
    }

    /// etcd's flags are not known by release, and so are not checked.
    pub fn with_extra_for_etcd(self, cx: &Context) -> Result<Self> {
        self.with(cx, "etcd", None, &cx.node.spec.etcd.extra_args)
    }

    fn with(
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

/// A component's key in a node's settings, and the `extraArgs` there.
pub fn section(node: &NodeSpec, component: Component) -> (&'static str, &ExtraArgs) {
    match component {
        Component::Kubelet => ("kubelet", &node.kubelet.extra_args),
        Component::KubeProxy => ("kubeProxy", &node.kube_proxy.extra_args),
        Component::ApiServer => ("apiServer", &node.api_server.extra_args),
        Component::Scheduler => ("scheduler", &node.scheduler.extra_args),
        Component::ControllerManager => ("controllerManager", &node.controller_manager.extra_args),
    }
}
