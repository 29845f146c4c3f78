//! What changes between two plans of a node, and why.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;

use anyhow::Result;
use console::style;
use similar::TextDiff;

use crate::node::{Maker, Node};
use crate::pki;
use crate::plan::{Action, Content, Description, FileKind, Reference};
use crate::release::FeatureGate;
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
    let mut lines = release_lines(old, new);
    lines.extend(gate_lines(&old.node, &new.node));
    let warnings = new.warnings.iter().filter(|it| !old.warnings.contains(it));
    lines.extend(BTreeSet::from_iter(
        warnings.map(|it| format!("# new warning: {it}")),
    ));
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
    print(&lines, out).map(|()| !lines.is_empty())
}

/// For a change after which the node cannot be planned.
pub fn write_faults(
    old: &Node,
    new: &Node,
    error: &anyhow::Error,
    out: &mut dyn Write,
) -> Result<()> {
    let mut lines = gate_lines(old, new);
    lines.extend(
        crate::error::messages(error)
            .iter()
            .map(|it| format!("# invalid afterwards: {it}")),
    );
    print(&lines, out)
}

/// The feature gates whose default changes, and which the spec does not set.
fn gate_lines(old: &Node, new: &Node) -> Vec<String> {
    let line = |(name, _): (&str, _)| {
        let is = FeatureGate::find(name, new.version.minor)?;
        let was_on = FeatureGate::find(name, old.version.minor).is_some_and(|it| it.is_on);
        let is_set = new.shared().feature_gates.keys().any(|it| &**it == name);
        let (now, lock) = (
            if is.is_on { "on" } else { "off" },
            if is.is_locked { ", locked" } else { "" },
        );
        (was_on != is.is_on && !is_set).then(|| {
            format!(
                "# feature gate {name} is now {now} by default ({}{lock})",
                is.stage
            )
        })
    };
    FeatureGate::table()
        .of(new.version.minor)
        .filter_map(line)
        .collect()
}

fn print(lines: &[String], out: &mut dyn Write) -> Result<()> {
    for line in lines {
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
    Ok(())
}

fn release_lines(old: &Planned, new: &Planned) -> Vec<String> {
    let row = |Planned { node, .. }: &Planned| {
        let tag = |image: &str| image.rsplit(':').next().unwrap_or_default().to_owned();
        [
            ("Kubernetes", node.version.to_string()),
            ("release table: pause", node.release.pause.into()),
            ("release table: etcd", tag(&node.images.etcd)),
            ("release table: CoreDNS", tag(&node.images.coredns)),
            (
                "release table: scheduler API",
                node.release.scheduler_api.into(),
            ),
            ("release table: containerd", Maker::Containerd.version(node)),
            ("release table: runc", Maker::Runc.version(node)),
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
