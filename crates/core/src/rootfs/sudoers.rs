//! Takes one user out of sudo's rules.

use std::path::PathBuf;

use anyhow::Result;
use regex::bytes::Regex;

use super::edits::lines;
use super::removals::Cleaner;
use super::stage::Stage;

/// A pattern for the start of a rule. Its second group is the list of users.
const USERS: &str =
    r"(?-u)^(\s*(?:Defaults:|User_Alias\s+\w+\s*=\s*)?)([^\s,]+(?:\s*,\s*[^\s,]+)*)";

/// Removes the user `name` from sudo's rules. With `group`, the group of the same name is removed
/// too.
pub fn remove_rules(stage: &mut Stage, cleaner: &Cleaner, name: &str, group: bool) -> Result<()> {
    let users = Regex::new(USERS)?;
    let is_gone = |user: &[u8]| {
        user == name.as_bytes() || (group && user.strip_prefix(b"%") == Some(name.as_bytes()))
    };
    let main = PathBuf::from("/etc/sudoers");
    let drop_ins = stage.view().entries("/etc/sudoers.d")?;
    for file in drop_ins.iter().chain([&main]) {
        let Some(old) = stage.view().bytes(file)? else {
            continue;
        };
        let kept = rules(&old).into_iter();
        let new: Vec<u8> = kept
            .flat_map(|rule| without(rule, &users, is_gone))
            .collect();
        if new != old && *file != main && lines(&new).all(is_comment) {
            cleaner.remove(stage, file)?;
        } else {
            stage.set_bytes(file, new)?;
        }
    }
    Ok(())
}

/// Lines, with those that a backslash continues kept together.
fn rules(bytes: &[u8]) -> Vec<Vec<u8>> {
    let mut rules: Vec<Vec<u8>> = Vec::new();
    for line in lines(bytes) {
        match rules.last_mut() {
            Some(rule) if rule.ends_with(b"\\\n") && !is_comment(rule) => rule.extend(line),
            _ => rules.push(line.to_vec()),
        }
    }
    rules
}

fn is_comment(line: &[u8]) -> bool {
    match line.trim_ascii() {
        [] => true,
        // `#1000` is a user, and `#include` a directive.
        [b'#', rest @ ..] => {
            !rest.first().is_some_and(u8::is_ascii_digit) && !rest.starts_with(b"include")
        }
        _ => false,
    }
}

fn without(rule: Vec<u8>, users: &Regex, is_gone: impl Fn(&[u8]) -> bool) -> Vec<u8> {
    let Some(found) = users.captures(&rule).filter(|_| !is_comment(&rule)) else {
        return rule;
    };
    let (whole, [start, list]) = found.extract();
    let names = list.split(|&byte| byte == b',').map(<[u8]>::trim_ascii);
    let (gone, kept): (Vec<_>, Vec<_>) = names.partition(|user| is_gone(user));
    let rest = rule.get(whole.len()..).unwrap_or_default();
    match (gone.is_empty(), kept.is_empty()) {
        (true, _) => rule,
        // Other rules may use the alias, so it stays and matches nobody.
        (false, true) if start.trim_ascii().ends_with(b"=") => [start, b"!ALL", rest].concat(),
        (false, true) => Vec::new(),
        (false, false) => [start, &kept.join(&b", "[..]), rest].concat(),
    }
}
