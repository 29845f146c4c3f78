//! Collects spec settings from a host's variables, each in the shape that the spec takes.

use std::collections::BTreeMap;

use anyhow::Result;
use nodebake_core::document::{Kind, Tree};
use nodebake_core::error::refuse;
use serde_json::Value;

use super::scope::Scope;

/// A variable, the dotted path of its setting, and how its value is read.
pub type Row = (&'static str, &'static str, Shape);

/// The type that a setting takes. Ansible prints values into templates, so `"110"` and `110` are
/// the same to it, but they differ to the kubelet.
#[derive(Clone, Copy)]
pub enum Shape {
    Text,
    Number,
    Switch,
    /// The opposite of the variable.
    Negated,
    /// A list, or text with commas.
    List,
    /// A list as text with commas.
    Joined,
    Map,
    /// A map whose values are all text.
    TextMap,
    /// `Name=true` items, as a map.
    Gates,
    /// `--name=value` items, as a map.
    Flags,
    /// What this function makes of the variable's name and value.
    Custom(fn(&str, &Tree) -> Result<Value>),
}

impl Shape {
    pub fn read(self, name: &str, tree: Tree) -> Result<Tree> {
        let value = match self {
            Self::Text => text(name, &tree)?.into(),
            Self::Number => match tree.text().and_then(|text| text.parse::<i64>().ok()) {
                Some(number) => number.into(),
                None => refuse!("{}: {name}: expected a whole number", tree.origin),
            },
            Self::Switch => switch(name, &tree)?.into(),
            Self::Negated => (!switch(name, &tree)?).into(),
            Self::List => list(name, &tree)?.into(),
            Self::Joined => list(name, &tree)?.join(",").into(),
            Self::Map => return tree.typed::<BTreeMap<String, Value>>(&[name]).map(|_| tree),
            Self::TextMap => return text_map(name, tree),
            Self::Gates => gates(name, &tree)?,
            Self::Flags => flags(name, &tree)?,
            Self::Custom(read) => read(name, &tree)?,
        };
        Ok(Tree::from_value(value, &tree.origin))
    }
}

pub fn text(name: &str, tree: &Tree) -> Result<String> {
    match &tree.kind {
        Kind::Scalar {
            value: Value::Bool(value),
            ..
        } => Ok(value.to_string()),
        _ => Ok(tree.typed::<String>(&[name])?.trim().to_owned()),
    }
}

pub fn switch(name: &str, tree: &Tree) -> Result<bool> {
    let known = tree.text().and_then(nodebake_core::values::switch);
    known.map_or_else(|| tree.typed(&[name]), Ok)
}

pub fn list(name: &str, tree: &Tree) -> Result<Vec<String>> {
    let mut items: Vec<_> = match &tree.kind {
        Kind::List(items) => items
            .iter()
            .map(|item| text(name, item))
            .collect::<Result<_>>()?,
        _ => (text(name, tree)?
            .split(',')
            .map(|item| item.trim().to_owned()))
        .collect(),
    };
    items.retain(|item| !item.is_empty());
    Ok(items)
}

fn text_map(name: &str, mut tree: Tree) -> Result<Tree> {
    let Kind::Map(map) = &mut tree.kind else {
        refuse!(
            "{}: {name}: expected a map of `key: value` lines",
            tree.origin
        );
    };
    for item in map.values_mut() {
        let value = match item.kind {
            Kind::Null => String::new(),
            _ => text(name, item)?,
        };
        *item = Tree::from_value(value.into(), &item.origin);
    }
    Ok(tree)
}

fn gates(name: &str, tree: &Tree) -> Result<Value> {
    let gate = |item: String| {
        let (gate, value) = item.split_once('=').unwrap_or_default();
        match value.trim().to_lowercase().parse::<bool>() {
            Ok(value) => Ok((gate.trim().to_owned(), value)),
            Err(_) => refuse!(
                "{}: {name}: write each gate as Name=true or Name=false",
                tree.origin
            ),
        }
    };
    list(name, tree)?.into_iter().map(gate).collect()
}

fn flags(name: &str, tree: &Tree) -> Result<Value> {
    let lines = match &tree.kind {
        Kind::List(_) => list(name, tree)?,
        _ => vec![text(name, tree)?],
    };
    let mut flags = BTreeMap::<String, Vec<String>>::new();
    for line in lines {
        let Some(words) = shlex::split(&line) else {
            refuse!("{}: {name}: a quote is not closed", tree.origin);
        };
        let mut words = words.into_iter().peekable();
        while let Some(word) = words.next() {
            let Some(flag) = word.strip_prefix("--").or(word.strip_prefix('-')) else {
                refuse!("{}: {name}: write each flag as --name=value", tree.origin);
            };
            let (flag, value) = match flag.split_once('=') {
                Some((flag, value)) => (flag, Some(value.to_owned())),
                None => (flag, words.next_if(|next| !next.starts_with('-'))),
            };
            let values = flags.entry(flag.to_owned()).or_default();
            values.push(value.unwrap_or_else(|| "true".into()));
        }
    }
    Ok(flags.into_iter().collect())
}

pub struct Setting {
    pub variable: &'static str,
    pub value: Tree,
}

impl Setting {
    /// A value worked out from `variable`, which was stated as `from`.
    pub fn new(variable: &'static str, value: impl Into<Value>, from: &Tree) -> Self {
        let value = Tree::from_value(value.into(), &from.origin);
        Self { variable, value }
    }
}

/// Settings, each with its dotted path. A later one merges over an earlier one.
pub type Settings = Vec<(&'static str, Setting)>;

impl Scope {
    pub fn settings(&self, rows: &[Row]) -> Result<Settings> {
        let mut found = Settings::new();
        for &(variable, path, shape) in rows {
            if let Some(tree) = self.stated(variable)? {
                let value = shape.read(variable, tree)?;
                found.push((path, Setting { variable, value }));
            }
        }
        Ok(found)
    }

    /// The variable as text, and as it was stated.
    pub fn text(&self, name: &str) -> Result<Option<(String, Tree)>> {
        let with_text = |tree| Ok((text(name, &tree)?, tree));
        self.stated(name)?.map(with_text).transpose()
    }

    pub fn text_or_default(&self, name: &str) -> Result<String> {
        let value = self.stated_or_default(name)?;
        value.map_or(Ok(String::new()), |tree| text(name, &tree))
    }

    /// The variable as it was stated, if that turns it on.
    pub fn switched_on(&self, name: &str) -> Result<Option<Tree>> {
        match self.stated(name)? {
            Some(tree) if switch(name, &tree)? => Ok(Some(tree)),
            _ => Ok(None),
        }
    }

    pub fn is_on(&self, name: &str) -> Result<bool> {
        let value = self.stated_or_default(name)?;
        value.map_or(Ok(false), |tree| switch(name, &tree))
    }
}
