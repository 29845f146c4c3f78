//! Files of several YAML or JSON documents, read as kubectl reads them.

use anyhow::Result;
use serde_json::Value;
use serde_saphyr::{DuplicateKeyPolicy, NonFiniteFloatPolicy, UserMessageFormatter};

use crate::error::{Faults, bad_input};

pub const MAX_MANIFEST_MIB: u64 = 32;
const MAX_VALUES: usize = 2_000_000;

/// One document of a manifest.
pub struct Document<'a> {
    pub text: &'a str,
    pub value: Value,
    pub place: String,
}

/// Parses the documents in `text`, and leaves out the empty ones. `source` names the text in
/// messages.
pub fn documents<'a>(text: &'a str, source: &str) -> Result<Vec<Document<'a>>> {
    if text.trim_start().starts_with('{') {
        let values = serde_json::Deserializer::from_str(text).into_iter::<Value>();
        if let Ok(values) = values.collect::<Result<Vec<_>, _>>() {
            let document = |value| Document {
                text,
                value,
                place: source.to_owned(),
            };
            return Ok(values.into_iter().map(document).collect());
        }
    }
    let parse = |(line, text): (usize, &'a str)| {
        let value = yaml(text).map_err(|error| {
            let line = error
                .location()
                .map_or(line, |at| line + at.line() as usize - 1);
            let cause = error.render_with_formatter(&UserMessageFormatter);
            let hint = if text.contains("{{") {
                "; if it is a template of a Helm chart, name the chart as {chart: FOLDER}"
            } else {
                ""
            };
            bad_input!("{source}:{line}: this is not valid YAML: {cause}{hint}")
        })?;
        Ok(Document {
            text,
            value,
            place: format!("{source}:{line}"),
        })
    };
    let mut documents = Faults::gather(split(text).into_iter().map(parse))?;
    documents.retain(|document| !document.value.is_null());
    Ok(documents)
}

/// Splits `text` at each `---` line. Each part comes with the number of its first line.
fn split(text: &str) -> Vec<(usize, &str)> {
    let mut parts = Vec::new();
    let mut start = 0;
    let mut first_line = 1;
    let mut offset = 0;
    for (index, line) in text.split_inclusive('\n').enumerate() {
        let rest = line.strip_prefix("---").map(str::trim);
        if rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('#')) {
            parts.extend(text.get(start..offset).map(|part| (first_line, part)));
            start = offset + line.len();
            first_line = index + 2;
        }
        offset += line.len();
    }
    parts.extend(text.get(start..).map(|part| (first_line, part)));
    parts
}

fn yaml(text: &str) -> Result<Value, serde_saphyr::Error> {
    let bytes = (MAX_MANIFEST_MIB << 20) as usize;
    let options = serde_saphyr::options! {
        // A snippet could show a secret from a neighbouring line.
        with_snippet: false,
        // Kubernetes reads YAML 1.1, in which `0400` is octal.
        legacy_octal_numbers: true,
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
        budget: serde_saphyr::budget! {
            max_depth: 128,
            max_nodes: MAX_VALUES,
            max_events: 2 * MAX_VALUES,
            max_total_scalar_bytes: bytes,
            max_total_comment_bytes: bytes,
            enforce_alias_anchor_ratio: false,
        },
    };
    serde_saphyr::from_str_with_options(text, options)
}

/// The text at a JSON pointer, unless it is empty.
pub fn text<'a>(value: &'a Value, pointer: &str) -> Option<&'a str> {
    value
        .pointer(pointer)?
        .as_str()
        .filter(|text| !text.is_empty())
}

/// The items of the list at a JSON pointer, if there is one.
pub fn items<'a>(
    value: &'a Value,
    pointer: &str,
) -> impl Iterator<Item = &'a Value> + Clone + use<'a> {
    value
        .pointer(pointer)
        .and_then(Value::as_array)
        .into_iter()
        .flatten()
}
