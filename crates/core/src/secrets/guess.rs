//! Recognises a secret in a user's file by its form, or by the name of its key.

use std::sync::LazyLock;

use regex::bytes::Regex;
use serde_json::Value;

/// The text that replaces a secret in output.
pub const MASK: &str = "<secret>";

/// The private key of age, classic or post-quantum.
pub(super) const AGE_KEY: &str = "AGE-SECRET-KEY-(?:PQ-)?1[A-Z0-9]{20,}";

const NAME_ENDINGS: [&str; 11] = [
    "accesskey",
    "apikey",
    "keydata",
    "passphrase",
    "passwd",
    "password",
    "passwordhash",
    "privatekey",
    "secret",
    "secretkey",
    "token",
];

/// The keys below which every value is a credential that is sent to a server.
const LOGINS: [&str; 4] = ["auth", "header", "headers", "staticpodurlheader"];

macro_rules! matches_pattern {
    ($pattern:expr, $bytes:expr) => {{
        static PATTERN: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new($pattern).ok());
        PATTERN
            .as_ref()
            .is_some_and(|pattern| pattern.is_match($bytes))
    }};
}

/// Whether `bytes` hold a private key in the form of PEM, OpenSSH, OpenPGP or age, or inside a
/// kubeconfig.
pub fn has_private_key(bytes: &[u8]) -> bool {
    matches_pattern!(
        r#"(?-u)-----BEGIN [A-Z0-9 ]*PRIVATE KEY[A-Z ]*-----(\s|\\n)+[A-Za-z0-9+/]|client-key-data"?: *"?[A-Za-z0-9+/]{64}"#,
        bytes
    ) || matches_pattern!(AGE_KEY, bytes)
}

/// The private keys of age in `text`.
pub fn age_keys(text: &str) -> Vec<&str> {
    static PATTERN: LazyLock<Option<regex::Regex>> =
        LazyLock::new(|| regex::Regex::new(AGE_KEY).ok());
    let found = PATTERN.iter().flat_map(|pattern| pattern.find_iter(text));
    found.map(|key| key.as_str()).collect()
}

/// Whether these are the first bytes of any cluster's `state.json`.
pub fn is_state(bytes: &[u8]) -> bool {
    matches_pattern!(
        r#"(?-u)^\s*\{\s*"version": *[0-9]+,\s*"authorities":"#,
        bytes
    )
}

/// Whether text of any format holds a private key, a password in a URL, or a line such as `token =
/// …`.
pub fn is_in_text(text: &str) -> bool {
    has_private_key(text.as_bytes())
        || matches_pattern!(r"(?-u)://[^/@:\s]*:[^/@\s]+@", text.as_bytes())
        || text.lines().any(sets_secret)
}

fn sets_secret(line: &str) -> bool {
    let mut rest = line;
    while let Some((name, after)) = rest.split_once([':', '=']) {
        let word = after.split_whitespace().next().unwrap_or_default();
        if is_secret_name(name) && could_be_secret(word.trim_matches(['"', '\'', ','])) {
            return true;
        }
        rest = after;
    }
    false
}

/// Whether the value `text` is a secret where it stands: below these map keys and list indices.
pub fn is_secret_setting(keys: &[String], text: &str) -> bool {
    (is_for_secrets(keys) && could_be_secret(text)) || is_in_text(text)
}

fn is_for_secrets(keys: &[String]) -> bool {
    let is_login = |key: &String| LOGINS.contains(&key.to_lowercase().as_str());
    let name = keys.iter().rfind(|key| key.parse::<usize>().is_err());
    name.is_some_and(|name| is_secret_name(name)) || keys.iter().any(is_login)
}

/// Whether a file of settings, such as a base's own for containerd, holds a secret.
pub fn is_in(settings: &Value) -> bool {
    is_below(settings, &mut Vec::new())
}

fn is_below(value: &Value, keys: &mut Vec<String>) -> bool {
    match value {
        Value::Object(map) => map.iter().any(|(key, value)| {
            keys.push(key.clone());
            let found = is_below(value, keys);
            keys.pop();
            found
        }),
        Value::Array(items) => items.iter().any(|item| is_below(item, keys)),
        Value::String(text) => is_secret_setting(keys, text),
        Value::Number(_) => is_for_secrets(keys),
        Value::Null | Value::Bool(_) => false,
    }
}

/// Whether the value at `keys` has `${NAME}` where a password goes.
pub fn has_variable(keys: &[String], text: &str) -> bool {
    if !matches_pattern!(r"(?-u)\$\{\w+\}", text.as_bytes()) {
        return false;
    }
    let is_file = keys.first().is_some_and(|key| key == "files") && !text.starts_with("#!");
    let sets_one = |line: &str| {
        line.split_once([':', '=']).is_some_and(|(name, value)| {
            is_secret_name(name) && value.trim_start_matches([' ', '"', '\'']).starts_with("${")
        })
    };
    let is_whole = matches_pattern!(r"(?-u)^\s*\$\{\w+\}\s*$", text.as_bytes());
    let is_in_url = matches_pattern!(r"(?-u)^\w+://[^/@\s]*\$\{\w+\}[^/@\s]*@", text.as_bytes());
    is_for_secrets(keys) || is_in_url || (is_file && (is_whole || text.lines().any(sets_one)))
}

pub(super) fn is_secret_name(name: &str) -> bool {
    let letters = name.chars().rev().filter(char::is_ascii_alphanumeric);
    let last_letters: Vec<char> = letters.take(20).collect();
    let end = last_letters.iter().rev().collect::<String>().to_lowercase();
    // etcd's token is only a name for the cluster.
    NAME_ENDINGS.iter().any(|ending| end.ends_with(ending)) && !end.ends_with("initialclustertoken")
}

/// Whether `text` could be a secret. A boolean, a path or a variable cannot.
fn could_be_secret(text: &str) -> bool {
    let is_path = text.starts_with('/') && text.matches('/').count() > 1;
    let is_switch = ["true", "false", "yes", "no", "on", "off"].contains(&&*text.to_lowercase());
    !text.is_empty() && !is_switch && !is_path && !text.starts_with("${")
}
