//! Python literals, which is how Ansible types INI values and the output of templates.

use nodebake_core::document::{Kind, Origin, Tree};
use serde_json::{Map, Value};

const MAX_DEPTH: usize = 32;

/// The literal that `text` spells, or else the text itself.
pub fn parse(text: &str, origin: &Origin) -> Tree {
    let mut rest = text;
    let value = value(&mut rest, 0).filter(|_| {
        let after = rest.trim_start();
        after.is_empty() || after.starts_with('#')
    });
    let mut tree = Tree::from_value(value.unwrap_or_else(|| text.into()), origin);
    // As in YAML, `1.10` stays what was written for a setting that takes text.
    if let Kind::Scalar {
        text: shown, value, ..
    } = &mut tree.kind
        && value.is_f64()
    {
        *shown = text.strip_suffix(rest).unwrap_or(text).trim().to_owned();
    }
    tree
}

/// Parses one literal from the start of `rest`, and advances `rest` past it.
fn value(rest: &mut &str, depth: usize) -> Option<Value> {
    if depth > MAX_DEPTH {
        return None;
    }
    for (open, close) in [('[', ']'), ('(', ')')] {
        if eat(rest, open) {
            return items(rest, close, |rest| value(rest, depth + 1)).map(Value::Array);
        }
    }
    if eat(rest, '{') {
        let entry = |rest: &mut &str| {
            let key = match value(rest, depth + 1)? {
                Value::String(key) => key,
                key => key.to_string(),
            };
            if !eat(rest, ':') {
                return None;
            }
            Some((key, value(rest, depth + 1)?))
        };
        return Some(Map::from_iter(items(rest, '}', entry)?).into());
    }
    for quote in ['\'', '"'] {
        if eat(rest, quote) {
            return string(rest, quote).map(Value::String);
        }
    }
    let end = rest.find(|c: char| c.is_whitespace() || ",:])}#".contains(c));
    let word;
    (word, *rest) = rest.split_at_checked(end.unwrap_or(rest.len()))?;
    match word {
        "True" => Some(true.into()),
        "False" => Some(false.into()),
        "None" => Some(Value::Null),
        _ => word.parse().ok().map(Value::Number),
    }
}

/// Skips blanks, and then `expected` if it is next.
fn eat(rest: &mut &str, expected: char) -> bool {
    *rest = rest.trim_start();
    rest.strip_prefix(expected)
        .map(|after| *rest = after)
        .is_some()
}

fn items<T>(rest: &mut &str, close: char, item: impl Fn(&mut &str) -> Option<T>) -> Option<Vec<T>> {
    let mut items = Vec::new();
    while !eat(rest, close) {
        items.push(item(rest)?);
        if !eat(rest, ',') {
            return eat(rest, close).then_some(items);
        }
    }
    Some(items)
}

fn string(rest: &mut &str, quote: char) -> Option<String> {
    let mut chars = rest.chars();
    let mut text = String::new();
    loop {
        match chars.next()? {
            c if c == quote => break,
            '\\' => match chars.next()? {
                'n' => text.push('\n'),
                't' => text.push('\t'),
                c @ ('\\' | '\'' | '"') => text.push(c),
                c => text.extend(['\\', c]),
            },
            c => text.push(c),
        }
    }
    *rest = chars.as_str();
    Some(text)
}
