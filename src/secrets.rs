//! Tells a secret by its form, or by the name that it stands under.

use std::sync::LazyLock;

use regex::bytes::Regex;
use serde_json::Value;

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
    has_private_key(text.as_bytes())
        || matches_pattern!(r"(?-u)://[^/@:\s]*:[^/@\s]+@", text.as_bytes())
        || text.lines().any(setting)
}

pub fn is_in(settings: &Value) -> bool {
    mask(&mut settings.clone())
}

/// Returns whether there was any.
pub fn mask(settings: &mut Value) -> bool {
    mask_below(settings, false, false)
}

fn mask_below(value: &mut Value, is_named: bool, is_login: bool) -> bool {
    let mut found = false;
    match value {
        Value::Object(map) => {
            for (key, value) in map {
                let is_login = is_login || LOGINS.contains(&key.to_lowercase().as_str());
                found |= mask_below(value, is_named_so(key), is_login);
            }
        }
        Value::Array(items) => {
            (items.iter_mut()).for_each(|it| found |= mask_below(it, is_named, is_login))
        }
        Value::String(text) => {
            found = ((is_named || is_login) && could_be_one(text)) || is_in_text(text)
        }
        Value::Number(_) => found = is_named,
        Value::Null | Value::Bool(_) => {}
    }
    if found && !value.is_object() && !value.is_array() {
        *value = MASK.into();
    }
    found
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
