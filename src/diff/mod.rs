//! What changes between two plans of a node, and why.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;

use anyhow::Result;
use console::style;
use similar::TextDiff;

use crate::pki;
use crate::plan::{Action, Content, Description, FileKind, Reference};
use crate::steps::{Outcome, Planned};

/// An entry, or a reference that stands in its place.
struct Item<'a> {
    description: Description<'a>,
    action: Option<&'a Action>,
    is_unissued: bool,
}

/// Items with a path of their own are paired by it, and the others by what they say.
fn items<'a>(side: &'a Planned) -> BTreeMap<String, Item<'a>> {
    let known = side.outline.plan.entries.iter().map(|it| {
        let description = Description::of(it);
        (
            it.action.claim(),
            Item {
                description,
                action: Some(&it.action),
                is_unissued: false,
            },
        )
    });
    let unresolved = side.outline.unresolved.iter().map(|it| {
        let (description, is_unissued) = (
            Description::of_unresolved(it),
            it.reference == Reference::Credential,
        );
        (
            it.claim(),
            Item {
                description,
                action: None,
                is_unissued,
            },
        )
    });
    let keyed = |(path, item): (Option<_>, Item<'a>)| {
        (
            path.map_or_else(|| item.description.to_string(), ToString::to_string),
            item,
        )
    };
    let packages = side.outline.named_packages().map(|description| {
        (
            None,
            Item {
                description,
                action: None,
                is_unissued: false,
            },
        )
    });
    known.chain(unresolved).chain(packages).map(keyed).collect()
}

/// A credential that is still to be issued can differ only in who may read it.
fn is_same(was: &Item, is: &Item) -> bool {
    match was.is_unissued || is.is_unissued {
        true => was.description.access == is.description.access,
        false => was.action == is.action && was.description == is.description,
    }
}

/// Returns whether anything differs.
pub fn write(old: &Planned, new: &Planned, out: &mut dyn Write) -> Result<bool> {
    let mut lines = Vec::new();
    lines.extend(release_lines(old, new));
    lines.extend(step_lines(old, new));
    lines.extend(certificate_lines(old, new)?);
    let (before, after) = (items(old), items(new));
    for key in before.keys().chain(after.keys()).collect::<BTreeSet<_>>() {
        let (was, is) = (before.get(key), after.get(key));
        let has_changed = was.zip(is).is_none_or(|(was, is)| !is_same(was, is));
        if let Some(step) = is
            .or(was)
            .map(|it| it.description.step)
            .filter(|_| has_changed)
        {
            lines.push(String::new());
            lines.push(format!("# {key} (step {step})"));
            lines.extend(reasons(old, new, step));
            lines.extend(entry_lines(key, was, is));
        }
    }
    for line in &lines {
        let line = line.replace(|c: char| c.is_control() && c != '\t', "\u{fffd}");
        let styled = match line.chars().next() {
            Some('+') => style(line).green(),
            Some('-') => style(line).red(),
            Some('@') => style(line).cyan(),
            Some('#') => style(line).bold(),
            _ => style(line),
        };
        writeln!(out, "{styled}")?;
    }
    Ok(!lines.is_empty())
}

fn release_lines(old: &Planned, new: &Planned) -> Vec<String> {
    let row = |Planned { node, .. }: &Planned| {
        let release = node.release;
        [
            ("Kubernetes", node.version.to_string()),
            ("release table: pause", release.pause.into()),
            ("release table: etcd", release.etcd.into()),
            ("release table: CoreDNS", release.coredns.into()),
            ("release table: scheduler API", release.scheduler_api.into()),
            ("release table: containerd", release.containerd.into()),
            ("release table: runc", release.runc.into()),
        ]
    };
    let changed = row(old)
        .into_iter()
        .zip(row(new))
        .filter(|(was, is)| was != is);
    changed
        .map(|((what, was), (_, is))| format!("# {what} {was} -> {is}"))
        .collect()
}

fn step_lines(old: &Planned, new: &Planned) -> Vec<String> {
    let outcomes = old.steps.iter().zip(&new.steps);
    let changed = outcomes.filter(|(was, is)| was.ran != is.ran);
    let line = |(was, is @ Outcome { step, .. }): (&Outcome, &Outcome)| match is.ran {
        true => format!(
            "# step {} comes: before, it {} (gate: {})",
            step.name,
            was.reason.replacen("needs", "lacked", 1),
            step.gate
        ),
        false => format!(
            "# step {} goes: it {} (gate: {})",
            step.name, is.reason, step.gate
        ),
    };
    changed.map(line).collect()
}

/// The state has only the old ones, so their files cannot be compared.
fn certificate_lines(old: &Planned, new: &Planned) -> Result<Vec<String>> {
    let (before, after) = (pki::requests(&old.node)?, pki::requests(&new.node)?);
    let changed = after
        .iter()
        .filter(|(name, request)| before.get(*name).is_some_and(|old| old != *request));
    Ok(changed
        .map(|(name, _)| format!("# certificate {name} would be issued again"))
        .collect())
}

/// The rules that the step asked about, and got another answer for.
fn reasons(old: &Planned, new: &Planned, step: &str) -> BTreeSet<String> {
    let asked = [old, new]
        .into_iter()
        .filter_map(|side| side.steps.iter().find(|it| it.step.name == step))
        .flat_map(|step| &step.rules);
    let flipped = asked.filter(|rule| {
        rule.span.contains(old.node.version) != rule.span.contains(new.node.version)
    });
    let verb = |applies| {
        if applies {
            "now applies"
        } else {
            "no longer applies"
        }
    };
    flipped
        .map(|rule| {
            format!(
                "# gate {} {}: {}",
                rule.span,
                verb(rule.span.contains(new.node.version)),
                rule.effect
            )
        })
        .collect()
}

fn entry_lines(path: &str, was: Option<&Item>, is: Option<&Item>) -> Vec<String> {
    let describe = |entry: Option<&Item>| entry.map(|entry| entry.description.to_string());
    let mut lines = Vec::new();
    if describe(was) != describe(is) {
        lines.extend(describe(was).map(|text| format!("# was: {text}")));
        lines.extend(describe(is).map(|text| format!("# now: {text}")));
    }
    match (text(was), text(is)) {
        (Some(before), Some(after)) => {
            let name = |side, entry: Option<&Item>| {
                entry.map_or("/dev/null".into(), |_| format!("{side}{path}"))
            };
            let diff = TextDiff::from_lines(before, after)
                .unified_diff()
                .header(&name("a", was), &name("b", is))
                .to_string();
            lines.extend(diff.lines().map(str::to_owned));
        }
        _ if lines.is_empty() => lines.push("# its content changes, and is not shown".into()),
        _ => {}
    }
    lines
}

/// A file's text, if it may be shown. An entry that is not there has an empty one.
fn text<'a>(item: Option<&Item<'a>>) -> Option<&'a str> {
    match item.map(|item| item.action) {
        None => Some(""),
        Some(Some(Action::File {
            content: Content::Bytes(bytes),
            kind: FileKind::Configuration,
            ..
        })) => str::from_utf8(bytes).ok(),
        Some(_) => None,
    }
}
