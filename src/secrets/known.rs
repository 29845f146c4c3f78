//! The secrets that this process has read from variables and files. Any step or message may come by one.

use std::collections::BTreeSet;
use std::sync::{PoisonError, RwLock, RwLockReadGuard};

use anyhow::Result;

use super::MASK;
use crate::error::bad_input;

const STAND_IN: &str = "withheld-secret.";
/// Masking a shorter one would spoil other words, and so tell what it is.
const SHORTEST_MASKED: usize = 6;

static KNOWN: RwLock<BTreeSet<String>> = RwLock::new(BTreeSet::new());

fn known() -> RwLockReadGuard<'static, BTreeSet<String>> {
    KNOWN.read().unwrap_or_else(PoisonError::into_inner)
}

pub fn note(secret: &str) {
    KNOWN
        .write()
        .unwrap_or_else(PoisonError::into_inner)
        .insert(secret.to_owned());
}

/// A CI system leaves a secret empty where it withholds it.
pub fn variable(name: &str) -> Result<String> {
    let value = std::env::var(name).ok().filter(|it| !it.is_empty());
    value.ok_or_else(|| {
        bad_input!("the variable {name} is not set, or empty; set it where nodes are written")
    })
}

/// What takes the place of a secret that is not read. No format's quoting changes it.
pub fn stand_in(name: &str) -> String {
    let name = name.trim_start_matches(['.', '/']);
    format!(
        "{STAND_IN}{}",
        name.replace(|c: char| !c.is_ascii_alphanumeric(), "-")
    )
}

pub fn has_stand_in(text: &str) -> bool {
    text.contains(STAND_IN)
}

pub fn is_known(text: &str) -> bool {
    has_stand_in(text) || known().contains(text)
}

/// A message without any of them.
pub fn redact(message: &str) -> String {
    without(message, known().iter())
}

/// `text` without these values, as they are or as JSON and TOML quote them.
pub(super) fn without<'a>(text: &str, values: impl Iterator<Item = &'a String>) -> String {
    let values = values
        .map(|it| it.trim())
        .filter(|it| it.len() >= SHORTEST_MASKED && !has_stand_in(it));
    values.fold(text.to_owned(), |text, value| {
        let quoted = serde_json::Value::from(value).to_string();
        text.replace(value, MASK)
            .replace(&quoted[1..quoted.len() - 1], MASK)
    })
}
