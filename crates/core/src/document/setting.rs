//! `PATH=VALUE`, as given to `--set`.

use anyhow::Result;
use serde_json::Value;

use super::{Kind, Origin, Tree, parse};
use crate::error::{bad_input, refuse};

const MAX_KEYS: usize = 32;

/// Merges one setting into `root`. `option` names it in messages, without the value, which may be secret.
pub fn apply_setting(root: &mut Tree, option: &str, setting: &str) -> Result<()> {
    let (keys, value) = split(setting).ok_or_else(|| {
        let path = setting.split('=').next().unwrap_or_default();
        bad_input!("{option} {path}: expected PATH=VALUE, such as kubernetes.version=v1.34.3 or nodes[\"w1.example.org\"].address=10.0.0.5")
    })?;
    let origin = Origin::new(option, None);
    origin.check_limit(keys.len(), MAX_KEYS, "the path has more keys")?;
    let keys: Vec<_> = keys.iter().map(String::as_str).collect();
    descend(root, &keys, value_tree(value, &origin))
}

/// Sets `value` at `keys`. Lists are entered by index, and below the last list the value merges like any layer.
fn descend(tree: &mut Tree, keys: &[&str], value: Tree) -> Result<()> {
    match (&mut tree.kind, keys) {
        (Kind::List(items), [key, rest @ ..]) => {
            let count = items.len();
            let Some(item) = key
                .parse::<usize>()
                .ok()
                .and_then(|index| items.get_mut(index))
            else {
                refuse!(
                    "{}: `{key}` is not an index of a list of {count} items; count from 0, or set the whole list",
                    value.origin
                );
            };
            return descend(item, rest, value);
        }
        (Kind::Map(map), [key, rest @ ..]) if !rest.is_empty() => {
            if let Some(child) = map.get_mut(*key) {
                return descend(child, rest, value);
            }
        }
        _ => {}
    }
    tree.merge(value.under(keys));
    Ok(())
}

/// `[a, b]`, `{a: b}`, `null` and quoted text are YAML. Anything else is taken as written.
fn value_tree(text: &str, origin: &Origin) -> Tree {
    let structured = text == "null" || text.starts_with(['[', '{', '"', '\'']);
    match parse(text, &origin.source) {
        Ok(mut tree) if structured || tree.text() == Some(text) => {
            forget_lines(&mut tree);
            tree
        }
        _ => Tree::from_value(Value::from(text), origin),
    }
}

fn forget_lines(tree: &mut Tree) {
    tree.origin.line = None;
    match &mut tree.kind {
        Kind::List(items) => items.iter_mut().for_each(forget_lines),
        Kind::Map(map) => map.values_mut().for_each(forget_lines),
        Kind::Null | Kind::Scalar { .. } => {}
    }
}

/// The keys of a path that has no `=VALUE`.
pub fn keys_of(path: &str) -> Option<Vec<String>> {
    let setting = format!("{path}=");
    let (keys, value) = split(&setting)?;
    value.is_empty().then_some(keys)
}

fn split(mut rest: &str) -> Option<(Vec<String>, &str)> {
    let mut keys = Vec::new();
    loop {
        let key;
        (key, rest) = if let Some(quoted) = rest.strip_prefix("[\"") {
            quoted.split_once("\"]")?
        } else if let Some(quoted) = rest.strip_prefix("['") {
            quoted.split_once("']")?
        } else if let Some(index) = rest.strip_prefix('[') {
            index.split_once(']')?
        } else {
            let bare = if keys.is_empty() {
                rest
            } else {
                rest.strip_prefix('.')?
            };
            bare.split_at(bare.find(['.', '[', '='])?)
        };
        if key.is_empty() {
            return None;
        }
        keys.push(key.to_owned());
        if let Some(value) = rest.strip_prefix('=') {
            return Some((keys, value));
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn after(start: &str, setting: &str) -> Result<Value> {
        let mut tree = parse(start, "spec")?;
        apply_setting(&mut tree, "--set", setting)?;
        tree.typed(&[])
    }

    #[test]
    fn settings_merge_like_a_layer() {
        for (start, setting, expected) in [
            ("a: {b: 1}", "a.c=x=y", json!({"a": {"b": 1, "c": "x=y"}})),
            ("{}", r#"a["b.c"].d=2"#, json!({"a": {"b.c": {"d": 2}}})),
            ("a: [1, 2]", "a=[3]", json!({"a": [3]})),
            ("a: [1, 2]", "a[1]=5", json!({"a": [1, 5]})),
            ("a: 1", "a=null", json!({"a": null})),
            ("a: 1", "a=", json!({"a": ""})),
            ("a: 1", "a=b: c # d", json!({"a": "b: c # d"})),
            ("a: 1", "a=[::1]:6443", json!({"a": "[::1]:6443"})),
            (
                "files: [{path: a, mode: 1}, {path: b}]",
                "files=[{path: a}]",
                json!({"files": [{"path": "b"}, {"path": "a"}]}),
            ),
        ] {
            assert_eq!(after(start, setting).unwrap(), expected, "{setting}");
        }
    }

    #[test]
    fn malformed_settings_are_refused() {
        for setting in ["a", "=1", "a..b=1", "a[\"b=1", "a[7]=1"] {
            assert!(after("a: [1]", setting).is_err(), "{setting}");
        }
    }
}
