//! Tells a secret by its form, by the name that it stands under, or by where it came from.

mod known;
mod text;

use std::sync::LazyLock;

use regex::bytes::Regex;
use serde_json::Value;

pub use known::{has_stand_in, is_known, note, redact, stand_in, variable};
pub use text::mask_text;

/// What stands in a secret's place.
pub const MASK: &str = "<secret>";

const NAME_ENDINGS: [&str; 9] = [
    "apikey",
    "keydata",
    "passwd",
    "password",
    "passwordhash",
    "privatekey",
    "secret",
    "secretkey",
    "token",
];
/// Everything below these is sent to a server, to log in.
const LOGINS: [&str; 4] = ["auth", "header", "headers", "staticpodurlheader"];

macro_rules! matches_pattern {
    ($pattern:expr, $bytes:expr) => {{
        static PATTERN: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new($pattern).ok());
        PATTERN.iter().any(|it| it.is_match($bytes))
    }};
}

/// In PEM, OpenSSH's or OpenPGP's form, or inside a kubeconfig.
pub fn has_private_key(bytes: &[u8]) -> bool {
    matches_pattern!(
        r#"(?-u)-----BEGIN [A-Z0-9 ]*PRIVATE KEY[A-Z ]*-----(\s|\\n)+[A-Za-z0-9+/]|client-key-data"?: *"?[A-Za-z0-9+/]{64}"#,
        bytes
    )
}

/// Whether these are the first bytes of any cluster's `state.json`.
pub fn is_state(bytes: &[u8]) -> bool {
    matches_pattern!(
        r#"(?-u)^\s*\{\s*"version": *[0-9]+,\s*"authorities":"#,
        bytes
    )
}

/// For text of any format: a private key, a password in a URL, or a line such as `token = …`.
pub fn is_in_text(text: &str) -> bool {
    let setting = |line: &str| {
        let mut rest = line;
        std::iter::from_fn(|| {
            let (name, value) = rest.split_once([':', '='])?;
            rest = value;
            let value = value.split_whitespace().next().unwrap_or_default();
            Some(is_named_so(name) && could_be_one(value.trim_matches(['"', '\'', ','])))
        })
        .any(|is_secret| is_secret)
    };
    is_known(text)
        || has_private_key(text.as_bytes())
        || matches_pattern!(r"(?-u)://[^/@:\s]*:[^/@\s]+@", text.as_bytes())
        || text.lines().any(setting)
}

/// Whether the value at `keys` has `${NAME}` where a password goes.
pub fn has_variable(keys: &[String], text: &str) -> bool {
    if !matches_pattern!(r"(?-u)\$\{\w+\}", text.as_bytes()) {
        return false;
    }
    let is_named = keys.last().is_some_and(|it| is_named_so(it))
        || keys
            .iter()
            .any(|it| LOGINS.contains(&it.to_lowercase().as_str()));
    let is_file = keys.first().is_some_and(|it| it == "files") && !text.starts_with("#!");
    let sets_one = |line: &str| {
        line.split_once([':', '=']).is_some_and(|(name, value)| {
            is_named_so(name) && value.trim_start_matches([' ', '"', '\'']).starts_with("${")
        })
    };
    let is_whole = matches_pattern!(r"(?-u)^\s*\$\{\w+\}\s*$", text.as_bytes());
    let is_in_url = matches_pattern!(r"(?-u)^\w+://[^/@\s]*\$\{\w+\}[^/@\s]*@", text.as_bytes());
    is_named || is_in_url || (is_file && (is_whole || text.lines().any(sets_one)))
}

pub fn is_in(settings: &Value) -> bool {
    !values_in(settings).is_empty()
}

pub fn values_in(settings: &Value) -> Vec<String> {
    let mut found = Vec::new();
    mask_below(&mut settings.clone(), false, false, &mut found);
    found
}

/// Returns whether there was any. A stand-in stays.
pub fn mask(settings: &mut Value) -> bool {
    let mut found = Vec::new();
    mask_below(settings, false, false, &mut found);
    found.iter().any(|it| !has_stand_in(it))
}

fn mask_below(value: &mut Value, is_named: bool, is_login: bool, found: &mut Vec<String>) {
    let text = match value {
        Value::Object(map) => {
            for (key, value) in map {
                let is_login = is_login || LOGINS.contains(&key.to_lowercase().as_str());
                mask_below(value, is_named_so(key), is_login, found);
            }
            return;
        }
        Value::Array(items) => {
            return items
                .iter_mut()
                .for_each(|it| mask_below(it, is_named, is_login, found));
        }
        Value::String(text)
            if ((is_named || is_login) && could_be_one(text)) || is_in_text(text) =>
        {
            text.clone()
        }
        Value::Number(number) if is_named => number.to_string(),
        _ => return,
    };
    if !has_stand_in(&text) {
        *value = MASK.into();
    }
    found.push(text);
}

fn is_named_so(name: &str) -> bool {
    let letters = name
        .chars()
        .rev()
        .filter(char::is_ascii_alphanumeric)
        .take(20);
    let end = String::from_iter(Vec::from_iter(letters).iter().rev()).to_lowercase();
    // etcd's is only a name for the cluster.
    NAME_ENDINGS.iter().any(|it| end.ends_with(it)) && !end.ends_with("initialclustertoken")
}

/// A switch, a path or a variable is none.
fn could_be_one(text: &str) -> bool {
    let is_path = text.starts_with('/') && text.matches('/').count() > 1;
    !["", "true", "false"].contains(&text) && !is_path && !text.starts_with("${")
}
