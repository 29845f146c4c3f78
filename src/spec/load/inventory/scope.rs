//! One host's variables. A template is evaluated only when a setting needs its value, so an Ansible
//! `lookup()` or gathered fact, which nodebake cannot evaluate, does no harm elsewhere in the
//! inventory.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use minijinja::value::{Enumerator, Object, Serde, ValueKind};
use minijinja::{Environment, Error, ErrorKind, Value};
use nodebake_core::document::{self, Kind, Origin, Tree};
use nodebake_core::error::{bad_input, refuse};
use regex::{Captures, Regex};

use super::model::{ALL, Host, Inventory, Name, VAULT_PREFIX};
use super::{filters, literal};

/// The budget of steps for all hosts together. A step is about one template instruction. The budget
/// is divided evenly, so that the first host already reveals an excess.
const MAX_TOTAL_STEPS: u64 = 30_000_000;
const MAX_HOST_STEPS: u64 = 200_000;
const MAX_REFERENCE_DEPTH: usize = 16;
const MAX_TEMPLATE_BYTES: usize = 4096;
const MAX_VALUE_DEPTH: usize = 32;
// These are rough costs of the work that minijinja does not count itself.
const STEPS_PER_VALUE: usize = 8;
const STEPS_PER_TEMPLATE: usize = 20;
const VALUE_BYTES_PER_STEP: usize = 16;
const TEMPLATE_BYTES_PER_STEP: usize = 4;
/// A hidden template variable that replaces `groups` in membership tests. It has a map of hosts in
/// place of each list.
const GROUP_SETS: &str = "__group_sets";

#[derive(Debug)]
pub struct Evaluator {
    pub inventory: Inventory,
    env: Environment<'static>,
    defaults: Tree,
    used: Mutex<BTreeSet<String>>,
    /// The members of each group that a template asked for. All hosts share the lists.
    members: Mutex<BTreeMap<String, Value>>,
    /// This matches `inventory_hostname in groups[…]`, and anything after it that may treat the
    /// group as a list.
    membership: Regex,
}

impl Evaluator {
    pub fn new(inventory: Inventory) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            inventory,
            env: filters::environment()?,
            defaults: document::parse(include_str!("kubespray.yaml"), "kubespray's defaults")?,
            used: Mutex::default(),
            members: Mutex::default(),
            membership: Regex::new(
                r"(?<test>inventory_hostname\s+(?:not\s+)?in\s+)groups(?<group>\[[^\[\]]*\]|\.\w+)(?<after>\s*(?:[\[+*.(]|\|\s*\w+))?",
            )?,
        }))
    }

    pub fn scope(self: &Arc<Self>, host: &Name) -> Scope {
        let share = MAX_TOTAL_STEPS / self.inventory.hosts.len().max(1) as u64;
        Scope {
            evaluator: self.clone(),
            host: host.clone(),
            depth: 0,
            evaluation: Arc::new(Evaluation {
                step_limit: share.min(MAX_HOST_STEPS),
                ..Evaluation::default()
            }),
        }
    }

    /// Rewrites `inventory_hostname in groups['a']` as `inventory_hostname in __group_sets['a']`.
    /// minijinja searches a list from its start, which for all hosts would take quadratic time.
    fn rewrite_membership_tests<'t>(&self, template: &'t str) -> Cow<'t, str> {
        self.membership.replace_all(template, |found: &Captures| {
            let after = found.name("after").map_or("", |after| after.as_str());
            // Anything but `| default` after the group may need it to be a list.
            if after.is_empty() || after.ends_with("default") {
                format!("{}{GROUP_SETS}{}{after}", &found["test"], &found["group"])
            } else {
                found.get_match().as_str().to_owned()
            }
        })
    }

    /// The variables that have been read so far.
    pub fn used(&self) -> MutexGuard<'_, BTreeSet<String>> {
        lock(&self.used)
    }
}

/// Returns the expression inside `{{ … }}`, if the template consists of nothing else.
fn as_single_expression(template: &str) -> Option<&str> {
    let inner = template.strip_prefix("{{")?.strip_suffix("}}")?;
    if inner.contains("{{") || inner.contains("}}") {
        return None;
    }
    // A dash next to the braces only controls white space.
    let inner = inner.strip_prefix('-').unwrap_or(inner);
    Some(inner.strip_suffix('-').unwrap_or(inner))
}

/// The cost of one value. `text` is the value's text, if it has any.
fn steps_for_value(text: Option<&str>) -> usize {
    STEPS_PER_VALUE + text.map_or(0, str::len) / VALUE_BYTES_PER_STEP
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// What the scopes that evaluate one host's variables share: the budget of steps, and pending
/// errors.
#[derive(Debug, Default)]
struct Evaluation {
    step_limit: u64,
    steps: AtomicU64,
    /// An error from reading a variable. minijinja's own errors cannot carry it, or the name below,
    /// out of a template.
    failure: Mutex<Option<anyhow::Error>>,
    last_undefined_name: Mutex<Option<String>>,
}

#[derive(Clone, Debug)]
pub struct Scope {
    evaluator: Arc<Evaluator>,
    pub host: Name,
    depth: usize,
    evaluation: Arc<Evaluation>,
}

impl Scope {
    pub fn inventory_host(&self) -> Option<&Host> {
        self.evaluator.inventory.hosts.get(&self.host)
    }

    pub fn is_in(&self, group: &str) -> bool {
        self.inventory_host()
            .is_some_and(|host| host.groups.contains(group))
    }

    /// The value that the inventory gives, unless it is empty.
    pub fn stated(&self, name: &str) -> Result<Option<Tree>> {
        let Some(tree) = self.read_and_mark_used(name) else {
            return Ok(None);
        };
        Ok(
            Some(self.evaluate(name, tree)?).filter(|tree| match &tree.kind {
                Kind::Null => false,
                Kind::Scalar { text, .. } => !text.is_empty(),
                Kind::List(items) => !items.is_empty(),
                Kind::Map(map) => !map.is_empty(),
            }),
        )
    }

    /// The first of `names` that the inventory gives.
    pub fn first_stated(&self, names: &[&str]) -> Result<Option<Tree>> {
        (names.iter().find_map(|name| self.stated(name).transpose())).transpose()
    }

    pub fn stated_or_default(&self, name: &str) -> Result<Option<Tree>> {
        match (self.stated(name)?, self.evaluator.defaults.get(name)) {
            (None, Some(default)) => self.evaluate(name, default).map(Some),
            (stated, _) => Ok(stated),
        }
    }

    fn read_and_mark_used(&self, name: &str) -> Option<&Tree> {
        let tree = self.inventory_host()?.variable(name)?;
        let mut used = self.evaluator.used();
        if !used.contains(name) {
            used.insert(name.to_owned());
        }
        Some(tree)
    }

    fn add_steps(&self, steps: u64) {
        self.evaluation.steps.fetch_add(steps, Ordering::Relaxed);
    }

    fn is_over_budget(&self) -> bool {
        self.evaluation.steps.load(Ordering::Relaxed) > self.evaluation.step_limit
    }

    /// Adds `steps`, and fails if that exceeds the budget.
    fn charge(&self, steps: usize, name: &str, origin: &Origin) -> Result<()> {
        self.add_steps(steps as u64);
        self.ensure_within_budget(name, origin)
    }

    fn ensure_within_budget(&self, name: &str, origin: &Origin) -> Result<()> {
        if self.is_over_budget() {
            refuse!(
                "{origin}: {name}: the variables of `{}` take more work than the limit of {} steps",
                self.host,
                self.evaluation.step_limit
            );
        }
        Ok(())
    }

    /// Returns `tree` with every template in it rendered.
    fn evaluate(&self, name: &str, tree: &Tree) -> Result<Tree> {
        let origin = &tree.origin;
        self.charge(steps_for_value(tree.text()), name, origin)?;
        let kind = match &tree.kind {
            Kind::List(items) => {
                let items = items.iter().map(|item| self.evaluate(name, item));
                Kind::List(items.collect::<Result<_>>()?)
            }
            Kind::Map(map) => {
                self.charge(
                    map.keys().map(String::len).sum::<usize>() / VALUE_BYTES_PER_STEP,
                    name,
                    origin,
                )?;
                let entries = map
                    .iter()
                    .map(|(key, item)| Ok((key.clone(), self.evaluate(name, item)?)));
                Kind::Map(entries.collect::<Result<_>>()?)
            }
            Kind::Scalar { text, .. } if text.starts_with(VAULT_PREFIX) => refuse!(
                "{origin}: {name}: nodebake needs this value, but it is encrypted; write it as plain text"
            ),
            Kind::Scalar { text, .. }
                if ["{{", "{%", "{#"].iter().any(|mark| text.contains(mark)) =>
            {
                return self.render(name, text, origin);
            }
            kind => kind.clone(),
        };
        let origin = origin.clone();
        Ok(Tree { origin, kind })
    }

    /// Renders one template of the variable `name`, and turns any failure into a message.
    fn render(&self, name: &str, template: &str, origin: &Origin) -> Result<Tree> {
        if self.depth >= MAX_REFERENCE_DEPTH {
            refuse!(
                "{origin}: {name}: this refers to itself, or to a chain of more variables than the limit of {MAX_REFERENCE_DEPTH}"
            );
        }
        if template.len() > MAX_TEMPLATE_BYTES {
            refuse!(
                "{origin}: {name}: this template is longer than the limit of {MAX_TEMPLATE_BYTES} bytes"
            );
        }
        let steps = STEPS_PER_TEMPLATE + template.len() / TEMPLATE_BYTES_PER_STEP;
        self.charge(steps, name, origin)?;
        let value = self
            .execute_template(template)
            .and_then(|value| self.to_json(&value, 0));
        if let Some(failure) = lock(&self.evaluation.failure).take() {
            let trail = match self.depth {
                0 => format!(" (needed by `{name}` at {origin})"),
                _ => String::new(),
            };
            refuse!("{failure}{trail}");
        }
        self.ensure_within_budget(name, origin)?;
        match value {
            // Ansible reads output that looks like a list or a map as a Python literal.
            Ok(serde_json::Value::String(text)) if text.starts_with(['[', '{']) => {
                Ok(literal::parse(&text, origin))
            }
            Ok(value) => Ok(Tree::from_value(value, origin)),
            Err(error) => Err(bad_input!(
                "{origin}: {name}: cannot evaluate this for `{}`: {}; write the value out",
                self.host,
                self.describe_error(&error)
            )),
        }
    }

    /// Runs a template in minijinja. A template that is one expression keeps that expression's
    /// type.
    fn execute_template(&self, template: &str) -> Result<Value, Error> {
        let assignment = as_single_expression(template)
            .map(|expression| format!("{{% set __value = ({expression}) %}}"));
        let source = self
            .evaluator
            .rewrite_membership_tests(assignment.as_deref().unwrap_or(template));
        let inner = Self {
            depth: self.depth + 1,
            ..self.clone()
        };
        let compiled = self.evaluator.env.template_from_str(&source)?;
        let done = compiled.render_captured(Value::from_object(inner))?;
        self.add_steps(done.state().fuel_levels().map_or(0, |(used, _)| used));
        Ok(match assignment {
            Some(_) => done.state().lookup("__value").unwrap_or_default(),
            None => done.output().into(),
        })
    }

    /// Converts a template's result. Lists may be lazy or shared, so walking one costs steps too.
    fn to_json(&self, value: &Value, depth: usize) -> Result<serde_json::Value, Error> {
        if depth > MAX_VALUE_DEPTH {
            return Err(ErrorKind::OutOfFuel.into());
        }
        self.add_steps(steps_for_value(value.as_str()) as u64);
        if self.is_over_budget() {
            return Err(ErrorKind::OutOfFuel.into());
        }
        match value.kind() {
            ValueKind::Undefined | ValueKind::Invalid => Err(ErrorKind::UndefinedError.into()),
            ValueKind::Seq | ValueKind::Iterable => {
                (value.try_iter()?.map(|item| self.to_json(&item, depth + 1))).collect()
            }
            ValueKind::Map => (value.try_iter()?)
                .map(|key| {
                    Ok((
                        key.to_string(),
                        self.to_json(&value.get_item(&key)?, depth + 1)?,
                    ))
                })
                .collect(),
            _ => serde_json::to_value(value).map_err(|_| ErrorKind::BadSerialization.into()),
        }
    }

    fn describe_error(&self, error: &Error) -> String {
        let undefined = lock(&self.evaluation.last_undefined_name).take();
        match (error.kind(), undefined, error.detail()) {
            (ErrorKind::OutOfFuel, ..) => {
                "it takes more work than the limit for one template".into()
            }
            (ErrorKind::UndefinedError, Some(name), _) => {
                format!("`{name}` is not in the inventory, and nodebake gathers no facts")
            }
            (
                ErrorKind::SyntaxError
                | ErrorKind::UnknownFilter
                | ErrorKind::UnknownTest
                | ErrorKind::UnknownFunction
                | ErrorKind::UnknownMethod
                | ErrorKind::InvalidOperation,
                _,
                Some(detail),
            ) => detail.to_owned(),
            (kind, ..) => kind.to_string(),
        }
    }

    fn ansible_magic_variable(&self, name: &str) -> Option<Value> {
        Some(match name {
            "inventory_hostname" => self.host.clone().into(),
            "inventory_hostname_short" => self.host.split('.').next()?.into(),
            "group_names" => {
                let groups = &self.inventory_host()?.groups;
                self.add_steps(groups.len() as u64);
                let names = groups.iter().filter(|group| &***group != ALL);
                names.cloned().collect::<Vec<_>>().into()
            }
            "groups" => Value::from_object(ByName {
                scope: self.clone(),
                look_up: Self::members,
            }),
            GROUP_SETS => Value::from_object(ByName {
                scope: self.clone(),
                look_up: Self::member_set,
            }),
            "hostvars" => Value::from_object(ByName {
                scope: self.clone(),
                look_up: Self::variables_of,
            }),
            _ => return None,
        })
    }

    fn members(&self, group: &str) -> Option<Value> {
        let inventory = &self.evaluator.inventory;
        if !inventory.groups.contains_key(group) {
            return None;
        }
        let mut known = lock(&self.evaluator.members);
        Some(
            known
                .entry(group.to_owned())
                .or_insert_with(|| inventory.members(group).into())
                .clone(),
        )
    }

    fn member_set(&self, group: &str) -> Option<Value> {
        if !self.evaluator.inventory.groups.contains_key(group) {
            return None;
        }
        Some(Value::from_object(MemberSet {
            evaluator: self.evaluator.clone(),
            group: group.to_owned(),
        }))
    }

    fn variables_of(&self, host: &str) -> Option<Value> {
        if !self.evaluator.inventory.hosts.contains_key(host) {
            return None;
        }
        let mut scope = self.clone();
        scope.host = host.into();
        Some(Value::from_object(scope))
    }
}

impl Object for Scope {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let name = key.as_str()?;
        if let Some(value) = self.ansible_magic_variable(name) {
            return Some(value);
        }
        let Some(tree) = self
            .read_and_mark_used(name)
            .or_else(|| self.evaluator.defaults.get(name))
        else {
            *lock(&self.evaluation.last_undefined_name) = Some(name.to_owned());
            return None;
        };
        let value = self
            .evaluate(name, tree)
            .and_then(|tree| tree.typed::<serde_json::Value>(&[name]));
        Some(match value {
            Ok(value) => Serde(value).into(),
            Err(failure) => {
                lock(&self.evaluation.failure).get_or_insert(failure);
                Error::from(ErrorKind::InvalidOperation).into()
            }
        })
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::NonEnumerable
    }
}

/// A map whose values are worked out only when a template names one.
#[derive(Debug)]
struct ByName {
    scope: Scope,
    look_up: fn(&Scope, &str) -> Option<Value>,
}

impl Object for ByName {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        (self.look_up)(&self.scope, key.as_str()?)
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::NonEnumerable
    }
}

/// A group's hosts as a map, in which a template finds a host without a search.
#[derive(Debug)]
struct MemberSet {
    evaluator: Arc<Evaluator>,
    group: String,
}

impl Object for MemberSet {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let host = self.evaluator.inventory.hosts.get(key.as_str()?)?;
        host.groups.contains(&*self.group).then(|| true.into())
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::NonEnumerable
    }
}
