//! Ansible's INI inventory format. No message quotes a line, as it may hold a password.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;
use nodebake_core::document::Origin;
use nodebake_core::error::{bad_input, did_you_mean, refuse};

use super::literal;
use super::model::{ALL, Inventory, UNGROUPED, Vars};

#[derive(Clone, Copy, PartialEq)]
enum Section {
    Hosts,
    Children,
    Vars,
}

pub fn parse(inventory: &mut Inventory, text: &str, source: &str) -> Result<()> {
    let source: Arc<str> = source.into();
    let earlier: Vec<_> = inventory.groups.keys().cloned().collect();
    let mut declared: BTreeSet<&str> = earlier.iter().map(AsRef::as_ref).collect();
    declared.extend([ALL, UNGROUPED]);
    let mut mentioned = BTreeMap::new();
    let mut group = UNGROUPED;
    let mut section = Section::Hosts;
    for (number, line) in (1..).zip(text.lines().map(str::trim)) {
        if line.is_empty() || line.starts_with(['#', ';']) {
            continue;
        }
        let origin = Origin::new(source.clone(), Some(number));
        if let Some(header) = header(line, &origin)? {
            (group, section) = header;
            inventory.group(group, &origin)?;
            match section {
                Section::Vars => drop(mentioned.entry(group).or_insert(origin)),
                _ => drop(declared.insert(group)),
            }
            continue;
        }
        match section {
            Section::Hosts => host_line(inventory, group, line, &origin)?,
            Section::Children => {
                let child = without_comment(line);
                if !is_group_name(child) {
                    refuse!("{origin}: expected the name of one group under [{group}:children]");
                }
                inventory.add_child(group, child, &origin)?;
                mentioned.entry(child).or_insert(origin);
            }
            Section::Vars => {
                let Some((name, value)) = line.split_once('=') else {
                    refuse!("{origin}: expected NAME=VALUE under [{group}:vars]");
                };
                let value = literal::parse(value.trim(), &origin);
                inventory.set_group_variable(group, name.trim(), value)?;
            }
        }
    }
    match mentioned.iter().find(|(name, _)| !declared.contains(*name)) {
        Some((name, origin)) => refuse!(
            "{origin}: there is no group `{name}`; add a section [{name}], or correct the name{}",
            did_you_mean(name, declared)
        ),
        None => Ok(()),
    }
}

fn without_comment(line: &str) -> &str {
    line.split('#').next().unwrap_or_default().trim_end()
}

fn is_group_name(text: &str) -> bool {
    !text.is_empty() && !text.contains(|c: char| c.is_whitespace() || ":]=".contains(c))
}

fn header<'a>(line: &'a str, origin: &Origin) -> Result<Option<(&'a str, Section)>> {
    let Some((inside, after)) = (without_comment(line).strip_prefix('['))
        .map(|rest| rest.split_once(']').unwrap_or((rest, "]")))
    else {
        return Ok(None);
    };
    let (name, kind) = inside.split_once(':').unwrap_or((inside, "hosts"));
    let section = match kind {
        "hosts" => Some(Section::Hosts),
        "children" => Some(Section::Children),
        "vars" => Some(Section::Vars),
        _ => None,
    };
    match section {
        Some(section) if after.is_empty() && is_group_name(name) => Ok(Some((name, section))),
        // This line is a host that begins with a range, or an IPv6 address and its port.
        None if !after.is_empty() && after != "]" => Ok(None),
        _ => refuse!(
            "{origin}: this is not a section; write [GROUP], [GROUP:children] or [GROUP:vars] with no spaces, and begin a comment after it with #"
        ),
    }
}

fn host_line(inventory: &mut Inventory, group: &str, line: &str, origin: &Origin) -> Result<()> {
    let mut words = split(line)
        .ok_or_else(|| bad_input!("{origin}: a quote is not closed, or the line ends in `\\`"))?
        .into_iter();
    let hosts = words.next().unwrap_or_default();
    let mut vars = Vars::new();
    for (position, word) in (2..).zip(words) {
        let Some((name, value)) = word.split_once('=').filter(|(name, _)| !name.is_empty()) else {
            refuse!(
                "{origin}: word {position} is not NAME=VALUE; quote a value that has spaces, put none around `=`, and begin a comment with #"
            );
        };
        vars.insert(name.to_owned(), literal::parse(value, origin));
    }
    inventory.add_hosts(group, &hosts, vars, origin)
}

/// Splits as Python's shlex does. Unlike a shell, it starts a comment in the middle of a word.
fn split(line: &str) -> Option<Vec<String>> {
    let mut words = Vec::new();
    let mut word = None::<String>;
    let mut quote = None;
    let mut chars = line.chars();
    while let Some(c) = chars.next() {
        match (quote, c) {
            (None, '#') => break,
            (None, c) if c.is_whitespace() => words.extend(word.take()),
            (None, '\'' | '"') => {
                quote = Some(c);
                word.get_or_insert_default();
            }
            (Some(open), c) if c == open => quote = None,
            (None | Some('"'), '\\') => {
                let next = chars.next()?;
                let word = word.get_or_insert_default();
                if quote.is_some() && !matches!(next, '"' | '\\') {
                    word.push(c);
                }
                word.push(next);
            }
            _ => word.get_or_insert_default().push(c),
        }
    }
    words.extend(word);
    quote.is_none().then_some(words)
}
