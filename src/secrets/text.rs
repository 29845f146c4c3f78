//! Masks the secrets in a file of any format, and leaves the rest to be read.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::known::{has_stand_in, without};
use super::{MASK, is_named_so};

/// Each keeps its first group, and masks the second.
const FORMS: [&str; 5] = [
    r"(?s)()(-----BEGIN [A-Z0-9 ]*PRIVATE KEY.*?(?:-----END [A-Z0-9 ]*-----|$))",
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
    forms: Vec<Regex>,
    setting: Regex,
    object: Regex,
    data: Regex,
}

static PATTERNS: LazyLock<Option<Patterns>> = LazyLock::new(|| {
    let compile = |it| Regex::new(it).ok();
    Some(Patterns {
        forms: FORMS.into_iter().map(compile).collect::<Option<_>>()?,
        setting: compile(SETTING)?,
        object: compile(OBJECT)?,
        data: compile(DATA)?,
    })
});

/// `values` are masked wherever they stand.
pub fn mask_text(text: &str, values: &[String]) -> String {
    let Some(patterns) = &*PATTERNS else {
        return MASK.into();
    };
    let mut text = without(text, values.iter());
    for form in &patterns.forms {
        let masked = |found: &Captures| match &found[2] {
            own if has_stand_in(own) => found[0].to_owned(),
            own => format!(
                "{}{MASK}{}",
                &found[1],
                if own.ends_with('@') { "@" } else { "" }
            ),
        };
        text = form.replace_all(&text, masked).into_owned();
    }
    let document = |it: &str| match patterns.object.is_match(it) && patterns.data.is_match(it) {
        true => of_object(it),
        false => of_settings(it, &patterns.setting),
    };
    text.split_inclusive("\n---").map(document).collect()
}

/// All of a Kubernetes Secret but what names it.
fn of_object(document: &str) -> String {
    let mut is_metadata = false;
    let line = |line: &str| {
        if !line.starts_with(' ') {
            is_metadata = line.trim_end() == "metadata:";
        }
        let starts = |starts: &[&str]| {
            starts.iter().any(|it| line.starts_with(it)) && !line.contains(['{', ','])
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
        match is_name || line.trim().is_empty() {
            true => line.to_owned(),
            false => format!("{}{MASK}\n", &line[..indent(line)]),
        }
    };
    document.split_inclusive('\n').map(line).collect()
}

fn of_settings(document: &str, setting: &Regex) -> String {
    // What is indented further than a secret's name is part of it. A container's variable has its name a line above.
    let (mut block, mut follows_name) = (None, false);
    let line = |line: &str| {
        if block.is_some_and(|depth| indent(line) > depth || line.trim().is_empty()) {
            return String::new();
        }
        let was_named = std::mem::replace(
            &mut follows_name,
            line.contains("name:") && is_named_so(line),
        );
        let mut settings = setting
            .captures_iter(line)
            .filter(|it| is_named_so(&it[1]) || (was_named && &it[1] == "value"));
        let split = settings.find_map(|it| {
            let (start, value) = line.split_at(it.get(0)?.end());
            let word = value
                .split_whitespace()
                .next()?
                .trim_matches(['"', '\'', ',']);
            let is_harmless = ["", "true", "false"].contains(&word)
                || word.starts_with("/etc/")
                || has_stand_in(word);
            (!is_harmless).then_some((start, word))
        });
        block = split
            .filter(|it| it.1.starts_with(['|', '>']))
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
            "anything = \"known \\\" hunter2\"",
            "---\nkind: Secret\nmetadata:\n  name: x\ndata:\n  name: hunter2\n---",
            "---\n{\"kind\": \"Secret\", \"data\": {\"a\": \"hunter2\"}}\n---",
        ] {
            let masked = super::mask_text(
                &format!("before: 1\n{text}\nafter: 2\n"),
                &["known \" hunter2".into()],
            );
            assert!(
                !masked.contains("hunter2")
                    && masked.starts_with("before: 1\n")
                    && masked.ends_with("after: 2\n"),
                "{masked}"
            );
        }
    }
}
