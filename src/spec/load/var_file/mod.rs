//! Reads image-builder's Packer variable files as a layer of the spec.

mod keys;
mod review;
mod roles;
mod settings;
mod template;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::Result;
use nodebake_core::document::{self, Kind, Origin, Tree};
use nodebake_core::error::{bad_input, refuse};
use nodebake_core::values::switch;
use serde::de::IgnoredAny;

const MAX_KEYS: usize = 10_000;
const MAX_REFERENCE_DEPTH: usize = 16;
const MAX_EXPANSION_MIB: usize = 4;
/// The fixed cost of each piece of text, so that endless empty expansions also reach the limit.
const OVERHEAD_BYTES: usize = 64;

/// The keys of all the files, a later file winning. Any value may be secret, so no message
/// quotes one, and only those that nodebake needs are expanded.
pub struct VarFiles {
    origin: Origin,
    keys: BTreeMap<String, Tree>,
    environment: fn(&str) -> Option<String>,
    used: RefCell<BTreeSet<String>>,
    expanded_bytes: Cell<usize>,
}

/// An expanded value, which is never empty.
struct Stated {
    text: String,
    origin: Origin,
}

impl VarFiles {
    pub fn read(paths: &[PathBuf]) -> Result<Self> {
        let mut files = Self::new(|name| std::env::var(name).ok());
        for path in paths {
            files.add(
                &nodebake_core::text::read(path)?,
                &path.display().to_string(),
            )?;
        }
        Ok(files)
    }

    pub fn new(environment: fn(&str) -> Option<String>) -> Self {
        Self {
            origin: Origin::new("--var-file", None),
            keys: BTreeMap::new(),
            environment,
            used: RefCell::default(),
            expanded_bytes: Cell::new(0),
        }
    }

    /// `source` names the text in messages.
    pub fn add(&mut self, text: &str, source: &str) -> Result<()> {
        serde_json::from_str::<IgnoredAny>(text).map_err(|error| {
            let line = error.line().max(1);
            let lines = text.split_inclusive('\n').take(line - 1);
            let at = lines.map(str::len).sum::<usize>() + error.column().saturating_sub(1);
            let (before, after) = text.split_at_checked(at).unwrap_or_default();
            let remedy = match after.chars().next() {
                Some('}' | ']') if before.trim_end().ends_with(',') => {
                    "remove the comma before this bracket".into()
                }
                Some(c) if !c.is_ascii() => format!(
                    "retype the character U+{:04X} here, which only looks like a space or a quote",
                    u32::from(c)
                ),
                _ => "a var file is one JSON object, with no comments".to_owned(),
            };
            bad_input!("{source}:{line}: this is not valid JSON: {error}; {remedy}")
        })?;
        let tree = document::parse(text, source)?;
        let Kind::Map(keys) = tree.kind else {
            refuse!(
                "{}: expected one JSON object of names and values",
                tree.origin
            );
        };
        if let Some(builders) = keys.get("builders") {
            refuse!(
                "{}: this is a Packer template; give the files that you pass to Packer with -var-file",
                builders.origin
            );
        }
        self.keys.extend(keys);
        self.origin = Origin::new(source, None);
        self.origin
            .check_limit(self.keys.len(), MAX_KEYS, "there are more keys")
    }

    /// The key's value, which counts as used. Null and empty text are no value.
    fn get(&self, key: &str) -> Result<Option<Stated>> {
        let Some(tree) = self.keys.get(key) else {
            return Ok(None);
        };
        let text = self.expand(key, tree, 0)?.trim().to_owned();
        let origin = tree.origin.clone();
        Ok((!text.is_empty()).then_some(Stated { text, origin }))
    }

    fn is_on(&self, key: &str) -> Result<bool> {
        let Some(Stated { text, origin }) = self.get(key)? else {
            return Ok(false);
        };
        switch(&text).ok_or_else(|| bad_input!("{origin}: {key}: expected \"true\" or \"false\""))
    }

    /// Like [`Self::get`], but the key does not count as used.
    fn peek(&self, key: &str) -> Result<Option<Stated>> {
        let used = self.used.take();
        let value = self.get(key);
        self.used.replace(used);
        value
    }

    fn expand(&self, key: &str, tree: &Tree, depth: usize) -> Result<String> {
        let origin = &tree.origin;
        self.used.borrow_mut().insert(key.to_owned());
        if depth > MAX_REFERENCE_DEPTH {
            refuse!(
                "{origin}: {key}: this refers to itself, or to a chain of more keys than the limit of {MAX_REFERENCE_DEPTH}"
            );
        }
        match &tree.kind {
            Kind::Null => Ok(String::new()),
            Kind::Scalar { text, .. } => template::expand(
                text,
                &Expansion {
                    files: self,
                    key,
                    origin,
                    depth,
                },
            ),
            _ => refuse!(
                "{origin}: {key}: expected text in quotes; Packer takes no list or object here"
            ),
        }
    }
}

/// One key that is being expanded.
struct Expansion<'a> {
    files: &'a VarFiles,
    key: &'a str,
    origin: &'a Origin,
    depth: usize,
}

impl template::Context for Expansion<'_> {
    fn fault(&self, cause: &str) -> anyhow::Error {
        bad_input!("{}: {}: {cause}", self.origin, self.key)
    }

    fn user(&self, name: &str) -> Result<String> {
        match self.files.keys.get(name) {
            Some(tree) => self.files.expand(name, tree, self.depth + 1),
            None => Err(self.fault(&format!(
                "this refers to `{name}`, which no var file sets; add the file that does"
            ))),
        }
    }

    fn env(&self, name: &str) -> String {
        (self.files.environment)(name).unwrap_or_default()
    }

    fn reserve(&self, bytes: usize) -> Result<()> {
        let total =
            (self.files.expanded_bytes.get().saturating_add(bytes)).saturating_add(OVERHEAD_BYTES);
        self.files.expanded_bytes.set(total);
        if total > MAX_EXPANSION_MIB << 20 {
            Err(self.fault(&format!(
                "templates expand to more than the limit of {MAX_EXPANSION_MIB} MiB"
            )))
        } else {
            Ok(())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use nodebake_core::error::exit_status;

    #[test]
    fn damaged_templates_are_expanded_or_refused() {
        let mut random = fastrand::Rng::with_seed(6);
        let pieces = [
            "{{", "}}", "{{-", "-}}", "user `b`", "user `a`", "env ", "`", "\"", "\\", "(", ")",
            "|", " ", "é", "split ", "replace ", "0", "-1", "lower",
        ];
        let mut expanded = 0;
        for _ in 0..3000 {
            let inside: String = (0..random.usize(1..7))
                .filter_map(|_| random.choice(pieces))
                .collect();
            let json = serde_json::json!({"a": format!("x{{{{{inside}}}}}"), "b": "B"});
            let mut files = VarFiles::new(|_| None);
            files.add(&json.to_string(), "vars.json").unwrap();
            match files.get("a") {
                Ok(_) => expanded += 1,
                Err(error) => assert_eq!(exit_status(&error), 2, "{error}"),
            }
        }
        assert!(expanded > 0);
    }
}
