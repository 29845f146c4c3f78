//! Writes TOML that the old Go parser in containerd 1.x reads correctly.

use std::ops::Range;

use ::toml::Spanned;
use ::toml::de::{DeTable, DeValue};
use anyhow::{Result, ensure};
use serde_json::Value;

/// Writes TOML. containerd's reader fails on some multi-line and literal strings, so such text is
/// written on one line with escapes. The reader takes no escapes in keys, so a key that needs one
/// is an error.
pub fn to_toml(value: &Value) -> Result<String> {
    let mut text = ::toml::to_string(value)?;
    let mut awkward = Vec::new();
    find_in_table(DeTable::parse(&text)?.get_ref(), &mut awkward)?;
    awkward.sort_by_key(|(span, _)| span.start);
    for (span, escaped) in awkward.into_iter().rev() {
        text.replace_range(span, &escaped);
    }
    Ok(text)
}

type Replacements = Vec<(Range<usize>, String)>;

fn find_in_table(table: &DeTable, found: &mut Replacements) -> Result<()> {
    table.iter().try_for_each(|(key, value)| {
        let key = key.get_ref();
        ensure!(
            !key.is_empty() && !key.contains(needs_escape),
            "the key {key:?} is empty, or has a quote, a backslash or a control character"
        );
        find(value, found)
    })
}

fn find(value: &Spanned<DeValue>, found: &mut Replacements) -> Result<()> {
    match value.get_ref() {
        DeValue::Table(table) => find_in_table(table, found)?,
        DeValue::Array(items) => items.iter().try_for_each(|item| find(item, found))?,
        DeValue::String(text) if text.contains(needs_escape) => {
            let escape = |c: char| match c {
                '"' | '\\' => format!("\\{c}"),
                '\n' => "\\n".to_owned(),
                c if c.is_control() => format!("\\u{:04X}", u32::from(c)),
                c => c.to_string(),
            };
            let escaped: String = text.chars().map(escape).collect();
            found.push((value.span(), format!("\"{escaped}\"")));
        }
        _ => {}
    }
    Ok(())
}

fn needs_escape(c: char) -> bool {
    c == '"' || c == '\\' || c.is_control()
}
