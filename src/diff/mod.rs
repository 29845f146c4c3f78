//! What changes between two plans of a node, and why.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;

use anyhow::Result;
use console::style;
use similar::TextDiff;

use crate::node::Node;
use crate::pki;
use crate::plan::{Action, Content, Description, Entry};
use crate::steps::{self, Outcome, Planned};

pub struct Side<'a> {
    pub node: &'a Node<'a>,
    pub planned: &'a Planned,
}

impl Side<'_> {
    /// Entries with a path of their own are paired by it, and the others by what they say.
    fn entries(&self) -> BTreeMap<String, &Entry> {
        let key = |entry: &Entry| match entry.action.claim() {
            Some(path) => path.to_string(),
            None => Description::of(entry).to_string(),
        };
        self.planned
            .plan
            .entries
            .iter()
            .map(|entry| (key(entry), entry))
            .collect()
    }

    fn step(&self, name: &str) -> Option<&Outcome> {
        self.planned.steps.iter().find(|step| step.name == name)
    }
}

/// Returns whether anything differs.
pub fn write(old: &Side, new: &Side, out: &mut dyn Write) -> Result<bool> {
    let mut lines = Vec::new();
    lines.extend(release_lines(old, new));
    lines.extend(step_lines(old, new));
    lines.extend(certificate_lines(old, new)?);
    let (before, after) = (old.entries(), new.entries());
    for key in before.keys().chain(after.keys()).collect::<BTreeSet<_>>() {
        let (was, is) = (before.get(key).copied(), after.get(key).copied());
        if let Some(entry) = is
            .or(was)
            .filter(|_| was.map(|entry| &entry.action) != is.map(|entry| &entry.action))
        {
            lines.push(String::new());
            lines.push(format!("# {key} (step {})", entry.step));
            lines.extend(reasons(old, new, entry.step));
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

fn release_lines(old: &Side, new: &Side) -> Vec<String> {
    let row = |Side { node, .. }: &Side| {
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

fn step_lines(old: &Side, new: &Side) -> Vec<String> {
    let outcomes = old.planned.steps.iter().zip(&new.planned.steps);
    let changed = steps::all()
        .zip(outcomes)
        .filter(|(_, (was, is))| was.ran != is.ran);
    let line = |(step, (was, is)): (&steps::Step, (&Outcome, &Outcome))| match is.ran {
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

/// The state has only the old ones, so their files look unchanged.
fn certificate_lines(old: &Side, new: &Side) -> Result<Vec<String>> {
    let (before, after) = (pki::requests(old.node)?, pki::requests(new.node)?);
    let changed = after
        .iter()
        .filter(|(name, request)| before.get(*name).is_some_and(|old| old != *request));
    Ok(changed
        .map(|(name, _)| format!("# certificate {name} would be issued again"))
        .collect())
}

/// The rules that the step asked about, and got another answer for.
fn reasons(old: &Side, new: &Side, step: &str) -> BTreeSet<String> {
    let asked = [old, new]
        .into_iter()
        .filter_map(|side| side.step(step))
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

fn entry_lines(path: &str, was: Option<&Entry>, is: Option<&Entry>) -> Vec<String> {
    let describe = |entry: Option<&Entry>| entry.map(|entry| Description::of(entry).to_string());
    let mut lines = Vec::new();
    if describe(was) != describe(is) {
        lines.extend(describe(was).map(|text| format!("# was: {text}")));
        lines.extend(describe(is).map(|text| format!("# now: {text}")));
    }
    match (text(was), text(is)) {
        (Some(before), Some(after)) => {
            let name = |side, entry: Option<&Entry>| {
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
fn text(entry: Option<&Entry>) -> Option<&str> {
    match entry.map(|entry| &entry.action) {
        None => Some(""),
        Some(Action::File {
            content: Content::Bytes(bytes),
            secret: false,
            ..
        }) => str::from_utf8(bytes).ok(),
        Some(_) => None,
    }
}
