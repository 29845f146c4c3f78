//! One host's variables. A template is evaluated only when a setting needs its value, so a
//! lookup or a fact elsewhere in the inventory does no harm.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use minijinja::value::{Enumerator, Object, Serde, ValueKind};
use minijinja::{Environment, Error, ErrorKind, Value};
use nodebake_core::document::{self, Kind, Origin, Tree};
use nodebake_core::error::{bad_input, refuse};
use regex::{Captures, Regex};

use super::model::{ALL, Host, Inventory, Name, VAULT};
use super::{filters, literal};

/// A step is about one template instruction. The hosts share these, so that too much work is
/// noticed at the first host and not after the last.
const MAX_STEPS: u64 = 30_000_000;
const MAX_HOST_STEPS: u64 = 200_000;
const MAX_REFERENCES: usize = 16;
const MAX_TEMPLATE_BYTES: usize = 4096;
const MAX_VALUE_DEPTH: usize = 32;
/// This variable is like `groups`, with a map of hosts in place of each list.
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
                r"(inventory_hostname\s+(?:not\s+)?in\s+)groups(\[[^\[\]]*\]|\.\w+)(\s*(?:[\[+*.(]|\|\s*\w+))?",
            )?,
        }))
    }

    pub fn scope(self: &Arc<Self>, host: &Name) -> Scope {
        let share = MAX_STEPS / self.inventory.hosts.len().max(1) as u64;
        Scope {
            evaluator: self.clone(),
            host: host.clone(),
            depth: 0,
            work: Arc::new(Work {
                limit: share.min(MAX_HOST_STEPS),
                ..Work::default()
            }),
        }
    }

    /// The variables that have been read so far.
    pub fn used(&self) -> MutexGuard<'_, BTreeSet<String>> {
        lock(&self.used)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Debug, Default)]
struct Work {
    limit: u64,
    steps: AtomicU64,
    /// minijinja's errors cannot carry `failure` and `undefined` out of a lookup, so they are kept
    /// here.
    failure: Mutex<Option<anyhow::Error>>,
    undefined: Mutex<Option<String>>,
}

#[derive(Clone, Debug)]
pub struct Scope {
    evaluator: Arc<Evaluator>,
    pub host: Name,
    depth: usize,
    work: Arc<Work>,
}

impl Scope {
    pub fn entry(&self) -> Option<&Host> {
        self.evaluator.inventory.hosts.get(&self.host)
    }

    pub fn is_in(&self, group: &str) -> bool {
        self.entry().is_some_and(|host| host.groups.contains(group))
    }

    /// The value that the inventory gives, unless it is empty.
    pub fn stated(&self, name: &str) -> Result<Option<Tree>> {
        let Some(tree) = self.definition(name) else {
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

    fn definition(&self, name: &str) -> Option<&Tree> {
        let tree = self.entry()?.variable(name)?;
        let mut used = self.evaluator.used();
        if !used.contains(name) {
            used.insert(name.to_owned());
        }
        Some(tree)
    }

    fn spend(&self, steps: u64) -> bool {
        self.work.steps.fetch_add(steps, Ordering::Relaxed) + steps <= self.work.limit
    }

    fn charge(&self, steps: usize, name: &str, origin: &Origin) -> Result<()> {
        if !self.spend(steps as u64) {
            refuse!(
                "{origin}: {name}: the variables of `{}` take more work than the limit of {} steps",
                self.host,
                self.work.limit
            );
        }
        Ok(())
    }

    fn evaluate(&self, name: &str, tree: &Tree) -> Result<Tree> {
        let origin = &tree.origin;
        self.charge(8 + tree.text().map_or(0, str::len) / 16, name, origin)?;
        let kind = match &tree.kind {
            Kind::List(items) => {
                let items = items.iter().map(|item| self.evaluate(name, item));
                Kind::List(items.collect::<Result<_>>()?)
            }
            Kind::Map(map) => {
                self.charge(
                    map.keys().map(String::len).sum::<usize>() / 16,
                    name,
                    origin,
                )?;
                let entries = map
                    .iter()
                    .map(|(key, item)| Ok((key.clone(), self.evaluate(name, item)?)));
                Kind::Map(entries.collect::<Result<_>>()?)
            }
            Kind::Scalar { text, .. } if text.starts_with(VAULT) => refuse!(
                "{origin}: {name}: nodebake needs this value, but it is encrypted; write it in plain"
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

    fn render(&self, name: &str, template: &str, origin: &Origin) -> Result<Tree> {
        if self.depth >= MAX_REFERENCES {
            refuse!(
                "{origin}: {name}: this refers to itself, or through more variables than the limit of {MAX_REFERENCES}"
            );
        }
        if template.len() > MAX_TEMPLATE_BYTES {
            refuse!(
                "{origin}: {name}: this template is longer than the limit of {MAX_TEMPLATE_BYTES} bytes"
            );
        }
        self.charge(20 + template.len() / 4, name, origin)?;
        let value = self.run(template).and_then(|value| self.export(&value, 0));
        if let Some(failure) = lock(&self.work.failure).take() {
            let trail = match self.depth {
                0 => format!(" (needed by `{name}` at {origin})"),
                _ => String::new(),
            };
            refuse!("{failure}{trail}");
        }
        self.charge(0, name, origin)?;
        match value {
            Ok(serde_json::Value::String(text)) if text.starts_with(['[', '{']) => {
                Ok(literal::parse(&text, origin))
            }
            Ok(value) => Ok(Tree::from_value(value, origin)),
            Err(error) => Err(bad_input!(
                "{origin}: {name}: cannot evaluate this for `{}`: {}; write the value out",
                self.host,
                self.cause(&error)
            )),
        }
    }

    /// A template that is one expression keeps that expression's type.
    fn run(&self, template: &str) -> Result<Value, Error> {
        let expression = (template
            .strip_prefix("{{")
            .and_then(|rest| rest.strip_suffix("}}")))
        .filter(|inner| !inner.contains("{{") && !inner.contains("}}"))
        .map(|inner| inner.strip_prefix('-').unwrap_or(inner))
        .map(|inner| inner.strip_suffix('-').unwrap_or(inner))
        .map(|inner| format!("{{% set __value = ({inner}) %}}"));
        // minijinja searches a list from its start, which for every host would take quadratic time.
        let source = self.evaluator.membership.replace_all(
            expression.as_deref().unwrap_or(template),
            |found: &Captures| match found.get(3).map_or("", |rest| rest.as_str()) {
                after if after.is_empty() || after.ends_with("default") => {
                    format!("{}{GROUP_SETS}{}{after}", &found[1], &found[2])
                }
                _ => found[0].to_owned(),
            },
        );
        let inner = Self {
            depth: self.depth + 1,
            ..self.clone()
        };
        let compiled = self.evaluator.env.template_from_str(&source)?;
        let done = compiled.render_captured(Value::from_object(inner))?;
        self.spend(done.state().fuel_levels().map_or(0, |(used, _)| used));
        Ok(match expression {
            Some(_) => done.state().lookup("__value").unwrap_or_default(),
            None => done.output().into(),
        })
    }

    /// Lists may be lazy or shared, so walking one is work too.
    fn export(&self, value: &Value, depth: usize) -> Result<serde_json::Value, Error> {
        let steps = 8 + value.as_str().map_or(0, str::len) as u64 / 16;
        if depth > MAX_VALUE_DEPTH || !self.spend(steps) {
            return Err(ErrorKind::OutOfFuel.into());
        }
        match value.kind() {
            ValueKind::Undefined | ValueKind::Invalid => Err(ErrorKind::UndefinedError.into()),
            ValueKind::Seq | ValueKind::Iterable => {
                (value.try_iter()?.map(|item| self.export(&item, depth + 1))).collect()
            }
            ValueKind::Map => (value.try_iter()?)
                .map(|key| {
                    Ok((
                        key.to_string(),
                        self.export(&value.get_item(&key)?, depth + 1)?,
                    ))
                })
                .collect(),
            _ => serde_json::to_value(value).map_err(|_| ErrorKind::BadSerialization.into()),
        }
    }

    fn cause(&self, error: &Error) -> String {
        let undefined = lock(&self.work.undefined).take();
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

    fn magic(&self, name: &str) -> Option<Value> {
        Some(match name {
            "inventory_hostname" => self.host.clone().into(),
            "inventory_hostname_short" => self.host.split('.').next()?.into(),
            "group_names" => {
                let groups = &self.entry()?.groups;
                self.spend(groups.len() as u64);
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
        inventory.groups.get(group)?;
        let mut known = lock(&self.evaluator.members);
        Some(
            known
                .entry(group.to_owned())
                .or_insert_with(|| inventory.members(group).into())
                .clone(),
        )
    }

    fn member_set(&self, group: &str) -> Option<Value> {
        self.evaluator.inventory.groups.get(group)?;
        Some(Value::from_object(MemberSet {
            evaluator: self.evaluator.clone(),
            group: group.to_owned(),
        }))
    }

    fn variables_of(&self, host: &str) -> Option<Value> {
        let mut scope = self.clone();
        scope.host = host.into();
        scope.entry()?;
        Some(Value::from_object(scope))
    }
}

impl Object for Scope {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let name = key.as_str()?;
        if let Some(value) = self.magic(name) {
            return Some(value);
        }
        let Some(tree) = self
            .definition(name)
            .or_else(|| self.evaluator.defaults.get(name))
        else {
            *lock(&self.work.undefined) = Some(name.to_owned());
            return None;
        };
        let value = self
            .evaluate(name, tree)
            .and_then(|tree| tree.typed::<serde_json::Value>(&[name]));
        Some(match value {
            Ok(value) => Serde(value).into(),
            Err(failure) => {
                lock(&self.work.failure).get_or_insert(failure);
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
