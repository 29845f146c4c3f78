//! The defaults of kubespray and image-builder, to tell whether a user has changed a variable.
//!
//! `scripts/tables/defaults.py` writes the tables: a name, and each default as `=TEXT` or `#DIGEST`.

use std::collections::HashMap;

use nodebake_core::digest::Digest;
use nodebake_core::document::{Kind, Tree};
use nodebake_core::values::only;

pub struct Defaults(&'static str);

pub const KUBESPRAY: Defaults = Defaults(include_str!("kubespray.txt"));
pub const IMAGE_BUILDER: Defaults = Defaults(include_str!("image-builder.txt"));

impl Defaults {
    /// Returns a test of whether a variable has its default value. The test gives `None` for a
    /// variable that has no default in the table.
    pub fn default_test(&self) -> impl Fn(&str, &Tree) -> Option<bool> + use<> {
        let table: HashMap<_, _> = self
            .0
            .lines()
            .filter_map(|line| line.split_once(' '))
            .collect();
        move |name, value| {
            let mut defaults = table.get(name)?.split(' ');
            let text = canonical_text(value);
            // The tables hold a short, simple value as text, and any other as the start of its
            // digest.
            let short = if text.is_empty() || (text.len() <= 24 && only(&text, "_.:/-")) {
                format!("={text}")
            } else {
                format!("#{:.8}", Digest::of(text).hex())
            };
            Some(defaults.any(|default| default == short))
        }
    }
}

/// Returns the value in the form in which the tables have it.
fn canonical_text(value: &Tree) -> String {
    let parts = match &value.kind {
        Kind::Null => Vec::new(),
        Kind::List(items) => items.iter().map(canonical_text).collect(),
        Kind::Map(map) => map
            .iter()
            .map(|(key, item)| format!("{key}={}", canonical_text(item)))
            .collect(),
        Kind::Scalar { text, .. } => {
            return match text.trim().to_lowercase().as_str() {
                "yes" | "on" | "true" => "true".into(),
                "no" | "off" | "false" => "false".into(),
                _ => text.split_whitespace().collect::<Vec<_>>().join(" "),
            };
        }
    };
    parts.join(",")
}
