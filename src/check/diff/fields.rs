//! Describes how a secret file changes, by naming its objects and fields. No value is ever shown.

use std::collections::{BTreeMap, BTreeSet};

use nodebake_core::document::display_keys;
use nodebake_core::document::manifest;
use nodebake_core::plan::Syntax;
use serde_json::Value;

/// The objects of a file, by kind and name. The key is empty for a file of plain settings.
type Objects = BTreeMap<String, Value>;

/// Lists the objects and fields that differ. Returns `None` if either text cannot be parsed. A missing file has an
/// empty text.
pub fn changes(syntax: Syntax, before: &str, after: &str) -> Option<Vec<String>> {
    let before = objects(syntax, before)?;
    let after = objects(syntax, after)?;
    let mut lines = Vec::new();
    for name in before.keys().chain(after.keys()).collect::<BTreeSet<_>>() {
        match (before.get(name), after.get(name)) {
            (Some(was), Some(is)) => {
                let label = if name.is_empty() {
                    String::new()
                } else {
                    format!("{name}: ")
                };
                add_fields(&label, &mut Vec::new(), Some(was), Some(is), &mut lines);
            }
            _ if name.is_empty() => {}
            (Some(_), None) => lines.push(format!("# - {name}")),
            (None, _) => lines.push(format!("# + {name}")),
        }
    }
    Some(lines)
}

fn objects(syntax: Syntax, text: &str) -> Option<Objects> {
    let values: Vec<Value> = match syntax {
        _ if text.is_empty() => Vec::new(),
        Syntax::Toml => vec![toml::from_str(text).ok()?],
        Syntax::Yaml => {
            let documents = manifest::documents(text, "").ok()?.into_iter();
            documents.map(|document| document.value).collect()
        }
    };
    let mut objects = Objects::new();
    for document in &values {
        let kind = document["kind"].as_str().unwrap_or_default();
        let items = document["items"]
            .as_array()
            .filter(|_| kind.ends_with("List"));
        for object in items.map_or(std::slice::from_ref(document), Vec::as_slice) {
            objects.insert(
                name_of(object, kind.trim_end_matches("List")),
                object.clone(),
            );
        }
    }
    Some(objects)
}

/// Returns an object's kind and name. An item of a list such as `SecretList` may take its kind from the list.
fn name_of(object: &Value, kind_of_list: &str) -> String {
    let kind = object["kind"].as_str().unwrap_or(kind_of_list);
    let metadata = &object["metadata"];
    match (metadata["namespace"].as_str(), metadata["name"].as_str()) {
        (Some(namespace), Some(name)) => format!("{kind} {namespace}/{name}"),
        (None, Some(name)) => format!("{kind} {name}"),
        (_, None) => String::new(),
    }
}

fn add_fields(
    label: &str,
    keys: &mut Vec<String>,
    was: Option<&Value>,
    is: Option<&Value>,
    lines: &mut Vec<String>,
) {
    let below: Vec<(String, Option<&Value>, Option<&Value>)> = match (was, is) {
        _ if was == is => return,
        (Some(Value::Object(was)), Some(Value::Object(is))) => {
            let names: BTreeSet<&String> = was.keys().chain(is.keys()).collect();
            names
                .into_iter()
                .map(|name| (name.clone(), was.get(name), is.get(name)))
                .collect()
        }
        (Some(Value::Array(was)), Some(Value::Array(is))) if was.len() == is.len() => {
            let pairs = was.iter().zip(is).enumerate();
            pairs
                .map(|(index, (was, is))| (index.to_string(), Some(was), Some(is)))
                .collect()
        }
        _ => {
            let verb = match (was, is) {
                (None, _) => "is added",
                (_, None) => "is removed",
                _ => "changes",
            };
            return lines.push(format!("# {label}{} {verb}", display_keys(&*keys)));
        }
    };
    for (key, was, is) in below {
        keys.push(key);
        add_fields(label, keys, was, is, lines);
        keys.pop();
    }
}
