//! Masks the secrets in a file of any format, and leaves the rest to be read.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::guess::{AGE_KEY, MASK, is_secret_name};

const PEM_KEY: &str = r"-----BEGIN [A-Z0-9 ]*PRIVATE KEY.*?(?:-----END [A-Z0-9 ]*-----|$)";

/// The forms of secrets. Each pattern's first group is kept, and its second is masked.
const FORMS: [&str; 4] = [
    r"(://[^/@:\s]*:)([^/\s]+@)",
    // A bootstrap token, and a password's hash.
    r"(\b[a-z0-9]{6}\.)([a-z0-9]{16}\b)",
    r"(\$[0-9a-z]{1,2}\$)([^\s$]*\$\S+)",
    r#"(?i)(\b(?:auth|authorization)["']?\s*[:=][ \t]*)([^\s{\[].*|\[.+)"#,
];
const SETTING: &str = r#"([\w.-]+)["']?[ \t]*[:=][ \t]*"#;
const OBJECT: &str = r#"kind"?\s*:\s*["']?Secret\b"#;
const DATA: &str = r#"\b(data|stringData)"?\s*:"#;

struct Patterns {
    private_key: Regex,
    forms: Vec<Regex>,
    setting: Regex,
    object: Regex,
    data: Regex,
}

static PATTERNS: LazyLock<Option<Patterns>> = LazyLock::new(|| {
    let compile = |pattern: &str| Regex::new(pattern).ok();
    Some(Patterns {
        private_key: compile(&format!("(?s){PEM_KEY}|{AGE_KEY}"))?,
        forms: FORMS.into_iter().map(compile).collect::<Option<_>>()?,
        setting: compile(SETTING)?,
        object: compile(OBJECT)?,
        data: compile(DATA)?,
    })
});

pub(super) fn mask_private_keys(text: &str) -> String {
    match &*PATTERNS {
        Some(patterns) => patterns.private_key.replace_all(text, MASK).into_owned(),
        None => MASK.into(),
    }
}

/// Masks what looks like a secret, in a log or in a file that no step has marked as secret.
pub fn mask_text(text: &str) -> String {
    let Some(patterns) = &*PATTERNS else {
        return MASK.into();
    };
    let mut text = mask_private_keys(text);
    for form in &patterns.forms {
        let masked = |found: &Captures| {
            let end = if found[2].ends_with('@') { "@" } else { "" };
            format!("{}{MASK}{end}", &found[1])
        };
        text = form.replace_all(&text, masked).into_owned();
    }
    let mask_document = |document: &str| {
        if patterns.object.is_match(document) && patterns.data.is_match(document) {
            mask_secret_object(document)
        } else {
            mask_settings(document, &patterns.setting)
        }
    };
    text.split_inclusive("\n---").map(mask_document).collect()
}

/// Masks all of a Kubernetes Secret but the lines that name it.
fn mask_secret_object(document: &str) -> String {
    let mut is_metadata = false;
    let line = |line: &str| {
        if !line.starts_with(' ') {
            is_metadata = line.trim_end() == "metadata:";
        }
        let starts = |starts: &[&str]| {
            starts.iter().any(|start| line.starts_with(start)) && !line.contains(['{', ','])
        };
        let is_name = starts(&[
            "apiVersion:",
            "kind:",
            "type:",
            "metadata:",
            "data:",
            "stringData:",
            "---",
            "#",
        ]) || (is_metadata && starts(&["  name:", "  namespace:"]));
        if is_name || line.trim().is_empty() {
            line.to_owned()
        } else {
            format!("{}{MASK}\n", &line[..indent(line)])
        }
    };
    document.split_inclusive('\n').map(line).collect()
}

fn mask_settings(document: &str, setting: &Regex) -> String {
    // Lines that are indented below a secret's name are part of the secret. A container's environment variable has its
    // name on the line before its value.
    let mut block = None;
    let mut follows_name = false;
    let line = |line: &str| {
        if block.is_some_and(|depth| indent(line) > depth || line.trim().is_empty()) {
            return String::new();
        }
        let was_named = std::mem::replace(
            &mut follows_name,
            line.contains("name:") && is_secret_name(line),
        );
        let mut settings = setting
            .captures_iter(line)
            .filter(|found| is_secret_name(&found[1]) || (was_named && &found[1] == "value"));
        let split = settings.find_map(|found| {
            let (start, value) = line.split_at(found.get(0)?.end());
            let word = value
                .split_whitespace()
                .next()?
                .trim_matches(['"', '\'', ',']);
            let is_harmless = ["", "true", "false"].contains(&word) || word.starts_with("/etc/");
            (!is_harmless).then_some((start, word))
        });
        block = split
            .filter(|(_, word)| word.starts_with(['|', '>']))
            .map(|_| indent(line));
        split.map_or(line.to_owned(), |(start, _)| format!("{start}{MASK}\n"))
    };
    document.split_inclusive('\n').map(line).collect()
}

fn indent(line: &str) -> usize {
    line.len() - line.trim_start_matches(' ').len()
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_form_is_masked_and_its_neighbours_stay() {
        for text in [
            "-----BEGIN EC PRIVATE KEY-----\nhunter2\n-----END EC PRIVATE KEY-----",
            "url = http://me:hunter2@proxy",
            "    client-key-data: hunter2",
            "  - secret: /hunter2/a/b",
            "ARGS=\"--v=2 --api-token=hunter2\"",
            "password: |\n  one\n  hunter2",
            "- name: DB_PASSWORD\n  value: hunter2",
            "join abcdef.hunter2012345678 now",
            "password $6$salt$hunter2",
            "Authorization = [\"Basic hunter2\"]",
            "key AGE-SECRET-KEY-1HUNTER2HUNTER2HUNTER2HUNTER2",
            "---\nkind: Secret\nmetadata:\n  name: x\ndata:\n  name: hunter2\n---",
            "---\n{\"kind\": \"Secret\", \"data\": {\"a\": \"hunter2\"}}\n---",
        ] {
            let masked = super::mask_text(&format!("before: 1\n{text}\nafter: 2\n"));
            assert!(
                !masked.to_lowercase().contains("hunter2")
                    && masked.starts_with("before: 1\n")
                    && masked.ends_with("after: 2\n"),
                "{masked}"
            );
        }
    }
}
