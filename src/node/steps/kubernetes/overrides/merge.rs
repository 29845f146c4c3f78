//! Merges the user's flags over nodebake's, and checks the result against the constraints.

use std::collections::BTreeMap;

use serde_json::Value;

use super::component::{Flag, Overrides};
use super::constraints::{self, Constraint, Row};
use super::flags::field_of;
use super::types::{as_text, magnitude};
use crate::node::steps::kubernetes::{Args, joined, matches_any};
use crate::release::FeatureGate;

/// A flag or a field that the user has set.
struct Setting {
    keys: Vec<String>,
    /// The items of a list or a map have commas between them.
    text: String,
}

/// The user's settings, by the field's path, or by the name of a flag that has no field.
type Settings = BTreeMap<String, Setting>;

impl Setting {
    fn keys(&self) -> Vec<&str> {
        self.keys.iter().map(String::as_str).collect()
    }

    fn is_on(&self) -> bool {
        !["", "false"].contains(&&*self.text) && magnitude(&self.text) != Some(0.0)
    }
}

impl Overrides<'_> {
    /// Applies the user's `extraArgs` to nodebake's `args`, and reports each constraint that the result breaks.
    pub fn over(&self, mut args: Args) -> Args {
        let ours = args.clone();
        let settings = self.settings();
        for (name, Flag { written, values }) in &self.flags {
            let keys = ["extraArgs", written];
            if values.iter().flatten().all(String::is_empty) && ours.get(name).is_some() {
                self.refuse_if_required(name, &keys);
            }
            match values {
                None => args.remove(name),
                Some(_) if self.is_ignored_beside_config(name) => {}
                Some(values) if constraints::adds_up(self.component, name) => {
                    args.add_items(name, values.iter().flat_map(|value| value.split(',')))
                }
                Some(values) if name == "concurrent-rc-syncs" && self.minor() < 21 => {
                    // Before 1.21 the flag had this name, and no other spelling was accepted.
                    args.set_all("concurrent_rc_syncs", values)
                }
                Some(values) => args.set_all(name, values),
            }
        }
        // The API server refuses a plugin that is both on and off.
        for plugin in args.items("disable-admission-plugins") {
            if !settings
                .get("enable-admission-plugins")
                .is_some_and(|enabled| enabled.text.split(',').any(|name| name == plugin))
            {
                args.add_items("enable-admission-plugins", [format!("-{plugin}").as_str()]);
            } else {
                self.refuse(
                    &["extraArgs", "disable-admission-plugins"],
                    format!("{plugin} is in enable-admission-plugins too; keep one"),
                );
            }
        }
        for (name, setting) in &settings {
            for constraint in constraints::of(self.component, name) {
                self.enforce(constraint, name, setting, &settings, &ours, &mut args);
            }
        }
        self.check_order(&settings);
        self.warn_of_outranked(&args);
        args
    }

    fn refuse_if_required(&self, name: &str, keys: &[&str]) {
        for constraint in constraints::of(self.component, name) {
            if let Constraint::Required(source) = constraint {
                let cause = format!(
                    "the node cannot work without this setting, which nodebake derives from {source}"
                );
                self.refuse(keys, format!("{cause}; leave it, or give it another value"));
            }
        }
    }

    /// Whether nodebake has given the component this field, and the node depends on it.
    fn relies_on(&self, field: &str) -> bool {
        let node = self.cx.node;
        let has_pods = node.spec.is_control_plane()
            || node.spec.kube_proxy.enabled
            || node.has_local_balancer();
        match field {
            "staticPodPath" => has_pods && node.is_linux() && node.cluster.has_static_bootstrap(),
            _ => field.contains('.'),
        }
    }

    fn settings(&self) -> Settings {
        let mut settings = Settings::new();
        let mut pending = vec![(vec!["config".to_owned()], &self.config)];
        while let Some((keys, value)) = pending.pop() {
            let text = match value {
                Value::Null => continue,
                Value::Array(items) => joined(items.iter().map(as_text)),
                Value::Object(map) => {
                    for (key, child) in map {
                        pending.push(([&keys[..], std::slice::from_ref(key)].concat(), child));
                    }
                    joined(
                        map.iter()
                            .map(|(key, child)| format!("{key}={}", as_text(child))),
                    )
                }
                other => as_text(other),
            };
            let path = keys
                .iter()
                .skip(1)
                .map(String::as_str)
                .collect::<Vec<_>>()
                .join(".");
            settings.insert(path, Setting { keys, text });
        }
        for (name, Flag { written, values }) in &self.flags {
            let field = field_of(self.component, self.minor(), name);
            if let Some(values) = values {
                let path = field.map_or(name.as_str(), |field| field.path);
                let keys = vec!["extraArgs".to_owned(), written.clone()];
                let text = values.join(",");
                settings.insert(path.to_owned(), Setting { keys, text });
            }
        }
        settings
    }

    fn enforce(
        &self,
        constraint: &Constraint,
        name: &str,
        setting: &Setting,
        all: &Settings,
        ours: &Args,
        args: &mut Args,
    ) {
        let keys = setting.keys();
        let component = self.component;
        let differs = || match name {
            "mode" => {
                self.cx.node.is_linux()
                    && setting.text != self.cx.node.spec.kube_proxy.mode.to_string()
            }
            _ => ours.get(name).is_some_and(|value| value != setting.text),
        };
        match constraint {
            Constraint::SetBy(source) if differs() && !self.may_rename(name) => {
                let message = format!(
                    "certificates and other files are derived from {source}; remove this, and change that setting instead"
                );
                self.refuse(&keys, message);
            }
            Constraint::BetterSetBy(source) if differs() => {
                self.warn(
                    &keys,
                    format!(
                        "other files are derived from {source}, and would no longer agree with this"
                    ),
                    "set that instead",
                );
            }
            Constraint::Required(_) if setting.text.is_empty() && self.relies_on(name) => {
                self.refuse_if_required(name, &keys)
            }
            Constraint::OffNeedsEmpty(list)
                if setting.text == "false"
                    && self.cx.node.is_linux()
                    && all
                        .get(*list)
                        .is_none_or(|list| list.is_on() && list.text != "none") =>
            {
                let message = format!(
                    "{component} takes false only together with an empty {list}; set that to []"
                );
                self.refuse(&keys, message);
            }
            // A setting that is off has no further constraints. In `reservedSystemCPUs`, 0 is the first CPU.
            _ if !setting.is_on() && (name, &*setting.text) != ("reservedSystemCPUs", "0") => {}
            _ => self.enforce_when_on(constraint, name, setting, all, ours, args),
        }
    }

    /// Handles the constraints that apply only to a setting that is on.
    fn enforce_when_on(
        &self,
        constraint: &Constraint,
        name: &str,
        setting: &Setting,
        all: &Settings,
        ours: &Args,
        args: &mut Args,
    ) {
        let keys = setting.keys();
        let component = self.component;
        let has = |other: &str| {
            all.get(other)
                .map_or(args.get(other).is_some(), Setting::is_on)
        };
        match constraint {
            Constraint::Exits => self.refuse(
                &keys,
                format!("with this setting, {component} does one task and exits; remove it"),
            ),
            Constraint::Excludes(others) => {
                for (other, _) in all
                    .iter()
                    .filter(|(candidate, other)| matches_any(others, candidate) && other.is_on())
                {
                    let message =
                        format!("{component} does not take this together with {other}; keep one");
                    self.refuse(&keys, message);
                }
                args.retain(|flag| !matches_any(others, flag));
            }
            Constraint::Needs(other) if !has(other) => {
                let message =
                    format!("{component} takes this only together with {other}; set that too");
                self.refuse(&keys, message);
            }
            Constraint::ItemNeeds(item, other)
                if setting.text.split(',').any(|stated| stated == *item) && !has(other) =>
            {
                let message =
                    format!("{component} takes {item} only together with {other}; set that too");
                self.refuse(&keys, message);
            }
            Constraint::NeedsItem(other, item)
                if !args.items(other).iter().any(|stated| stated == item) =>
            {
                let message = format!(
                    "{component} takes this only together with {item} in {other}; add that"
                );
                self.refuse(&keys, message);
            }
            Constraint::Unless(value, constraint) if magnitude(&setting.text) != Some(*value) => {
                self.enforce(constraint, name, setting, all, ours, args)
            }
            Constraint::NeedsGate(gate) if !self.has_gate(gate, all) => {
                let cause = format!("in 1.{} this needs the feature gate {gate}", self.minor());
                let message = format!("{cause}; turn it on in cluster.featureGates");
                self.refuse(&keys, message);
            }
            _ => {}
        }
    }

    /// Whether the user may override the node's name. A node with no baked certificate requests one for
    /// whatever name it has.
    fn may_rename(&self, name: &str) -> bool {
        name == "hostname-override"
            && (self.cx.node.spec.joins_by_token() || !self.cx.node.cluster.has_static_bootstrap())
    }

    fn has_gate(&self, name: &str, all: &Settings) -> bool {
        let Some(gate) = FeatureGate::find(name, self.minor()) else {
            return true;
        };
        let stated = |name: &str| {
            let own = ["featureGates", "feature-gates"].map(|key| all.get(key));
            let items = own
                .into_iter()
                .flatten()
                .flat_map(|setting| setting.text.split(','));
            let mut own =
                items.filter_map(|item| item.strip_prefix(name)?.strip_prefix('=')?.parse().ok());
            let mut shared = self.cx.node.cluster_settings().feature_gates.iter();
            let of_config = || self.config.get("featureGates")?.get(name)?.as_bool();
            own.next_back().or_else(of_config).or_else(|| {
                shared
                    .find(|(gate, _)| &***gate == name)
                    .map(|(_, is_on)| *is_on)
            })
        };
        let whole_stage = match gate.stage {
            "alpha" => stated("AllAlpha"),
            "beta" => stated("AllBeta"),
            _ => None,
        };
        stated(name).or(whole_stage).unwrap_or(gate.is_on)
    }

    fn check_order(&self, all: &Settings) {
        for Row {
            names, constraint, ..
        } in constraints::rows(self.component)
        {
            let (Constraint::Below(own, other, default) | Constraint::AtMost(own, other, default)) =
                constraint
            else {
                continue;
            };
            // A row about the order of two settings has only one name.
            let [name] = **names else { continue };
            let value = |name: &str, default: &f64| {
                // A time of zero stands for the default.
                let stated = all.get(name).filter(|setting| setting.text != "0s");
                stated
                    .and_then(|setting| magnitude(&setting.text))
                    .unwrap_or(*default)
            };
            let low = value(name, own);
            let high = value(other, default);
            let is_strict = matches!(constraint, Constraint::Below(..));
            if let Some(setting) = all
                .get(name)
                .or(all.get(*other))
                .filter(|_| low > high || (is_strict && low == high))
            {
                let order = if is_strict { "less than" } else { "at most" };
                let cause = format!("{name} ({low}) must be {order} {other} ({high})");
                self.refuse(&setting.keys(), format!("{cause}; set both"));
            }
        }
    }

    /// Warns of each field of `config` that a flag overrides. The kubelet reads its flags after its
    /// configuration.
    fn warn_of_outranked(&self, args: &Args) {
        for (field, value) in self.config.as_object().into_iter().flatten() {
            let mut flags = args
                .names()
                .filter(|flag| *flag != "feature-gates" && !self.is_ignored_beside_config(flag));
            let flag = flags.find(|flag| {
                field_of(self.component, self.minor(), flag)
                    .is_some_and(|of_flag| of_flag.path == field)
            });
            if let Some(flag) =
                flag.filter(|flag| !value.is_null() && args.get(flag) != Some(&as_text(value)))
            {
                let remedy = format!(
                    "set `{flag}: null` in {}.extraArgs",
                    self.component.section()
                );
                self.warn(
                    &["config", field],
                    format!("the flag --{flag} overrides this"),
                    remedy,
                );
            }
        }
    }
}
