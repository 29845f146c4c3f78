//! Parses and writes YAML. JSON parses too, as it is valid YAML.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_saphyr::{Location, Spanned, UserMessageFormatter};

use super::{Kind, Origin, Tree, limits};
use crate::error::{bad_input, refuse};

pub fn read(path: &Path) -> Result<Tree> {
    parse(&crate::text::read(path)?, &path.display().to_string())
}

/// Parses one document. `source` names the text in messages.
pub fn parse(text: &str, source: &str) -> Result<Tree> {
    let source: Arc<str> = source.into();
    let root: Spanned<Raw> =
        serde_saphyr::from_str_with_options(text, limits::options()).map_err(|error| {
            let origin = Origin::new(source.clone(), error.location().map(|at| at.line()));
            if let Some(limit) = limits::exceeded(&error) {
                return bad_input!("{origin}: {limit}");
            }
            let cause = error.render_with_formatter(&UserMessageFormatter);
            // A no-break space comes with text pasted from a web page, and causes an error on a
            // later line.
            let hint = (text.lines().position(|line| line.contains('\u{a0}')))
                .map(|index| {
                    format!(
                        "; line {} has a no-break space, so retype its spaces",
                        index + 1
                    )
                })
                .unwrap_or_default();
            bad_input!("{origin}: this is not valid YAML: {cause}{hint}")
        })?;
    if let Some((line, key)) = value_cut_at_comma(&root.value, text) {
        refuse!(
            "{source}:{line}: the value of `{key}` ends at its first comma, as it is between {{ and }}; put the whole value in quotes"
        );
    }
    let line = root.referenced.line();
    Ok(to_tree(root, line, text, &source))
}

pub fn to_yaml(value: &impl serde::Serialize) -> Result<String> {
    // Folding long lines would make flags and certificates hard to search for.
    let options = serde_saphyr::ser_options! { folded_wrap_chars: usize::MAX };
    Ok(serde_saphyr::to_string_with_options(value, options)?)
}

/// Converts a parsed value. For an alias, `referenced` is the alias's position, which messages show, and `defined` is
/// the anchor's position, where the text is.
fn to_tree(raw: Spanned<Raw>, line: u64, text: &str, source: &Arc<str>) -> Tree {
    let origin = Origin::new(source.clone(), Some(line.max(1)));
    let child = |at: Location, raw| to_tree(raw, at.line(), text, source);
    let kind = match raw.value {
        Raw::Scalar(value @ (Value::Null | Value::String(_))) => {
            return Tree::from_value(value, &origin);
        }
        Raw::NonFinite => {
            let written = as_written(raw.defined.span(), text).unwrap_or_default();
            return Tree::from_value(written.into(), &origin);
        }
        Raw::Scalar(value) => {
            // A number keeps its text as it was written, so that 1.30 does not become 1.3.
            let written = as_written(raw.defined.span(), text);
            Kind::Scalar {
                secret: None,
                text: written.map_or_else(|| value.to_string(), str::to_owned),
                value,
            }
        }
        Raw::List(items) => {
            let items = items.into_iter().map(|item| child(item.referenced, item));
            Kind::List(items.collect())
        }
        Raw::Map(entries) => {
            let entry = |(key, value): (Spanned<_>, _)| (key.value, child(key.referenced, value));
            Kind::Map(entries.into_iter().map(entry).collect())
        }
    };
    Tree { origin, kind }
}

/// Finds a value that a comma splits. In `{modes: Node,RBAC}`, YAML reads `RBAC` as a second key. Returns the line and
/// name of the key before it.
fn value_cut_at_comma<'a>(raw: &'a Raw, text: &str) -> Option<(u64, &'a str)> {
    let entries = match raw {
        Raw::Map(entries) => entries,
        Raw::List(items) => {
            return items
                .iter()
                .find_map(|item| value_cut_at_comma(&item.value, text));
        }
        Raw::Scalar(_) | Raw::NonFinite => return None,
    };
    let is_tail = |key: &Spanned<String>, value: &Raw| {
        let span = key.defined.span();
        let end = span
            .byte_offset()
            .zip(span.byte_len())
            .and_then(|(start, length)| usize::try_from(start + length).ok());
        let rest = end.and_then(|end| text.get(end..)).unwrap_or_default();
        matches!(value, Raw::Scalar(Value::Null)) && rest.trim_start().starts_with([',', '}'])
    };
    for pair in entries.windows(2) {
        let (key, value) = &pair[0];
        let (next_key, next_value) = &pair[1];
        let has_scalar_value = matches!(&value.value, Raw::Scalar(scalar) if !scalar.is_null());
        if has_scalar_value && is_tail(next_key, &next_value.value) {
            return Some((key.defined.line(), &key.value));
        }
    }
    entries
        .iter()
        .find_map(|(_, child)| value_cut_at_comma(&child.value, text))
}

fn as_written(span: serde_saphyr::Span, text: &str) -> Option<&str> {
    let start = usize::try_from(span.byte_offset()?).ok()?;
    let length = usize::try_from(span.byte_len()?).ok()?;
    text.get(start..start + length)
}

enum Raw {
    Scalar(Value),
    /// A number that is not a finite `f64`. It is kept as text.
    NonFinite,
    List(Vec<Spanned<Raw>>),
    Map(Vec<(Spanned<String>, Spanned<Raw>)>),
}

impl<'de> Deserialize<'de> for Raw {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(RawVisitor)
    }
}

struct RawVisitor;

macro_rules! visit_scalars {
    ($($method:ident: $type:ty),*) => {
        $(fn $method<E>(self, value: $type) -> Result<Raw, E> {
            Ok(Raw::Scalar(value.into()))
        })*
    };
}

impl<'de> Visitor<'de> for RawVisitor {
    type Value = Raw;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map, a list, text or a number")
    }

    visit_scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_str: &str);

    fn visit_f64<E>(self, value: f64) -> Result<Raw, E> {
        Ok(if value.is_finite() {
            Raw::Scalar(value.into())
        } else {
            Raw::NonFinite
        })
    }

    fn visit_unit<E>(self) -> Result<Raw, E> {
        Ok(Raw::Scalar(Value::Null))
    }

    fn visit_none<E>(self) -> Result<Raw, E> {
        Ok(Raw::Scalar(Value::Null))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<Raw, A::Error> {
        std::iter::from_fn(|| seq.next_element().transpose())
            .collect::<Result<_, _>>()
            .map(Raw::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Raw, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose())
            .collect::<Result<_, _>>()
            .map(Raw::Map)
    }
}
