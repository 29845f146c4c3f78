//! Each node's steps and entries, as text. Nodes that are alike are shown in full once.

use std::collections::HashMap;
use std::io::Write;

use anyhow::Result;
use console::style;

use super::entries;
use crate::node::steps::{Outcome, PlannedNode};

/// The line that says whether a step runs and why, and a line for each of the step's entries.
struct StepText {
    heading: String,
    entries: Vec<String>,
}

/// Nodes are alike if they have the same release and platform, and each step has the same outcome
/// and as many entries. Their entries then differ only in such things as a name or an address.
#[derive(PartialEq, Eq, Hash)]
struct Likeness {
    title: String,
    headings: Vec<String>,
    entry_counts: Vec<usize>,
}

/// A node that has been printed in full.
struct Shown<'a> {
    name: &'a str,
    steps: Vec<StepText>,
}

pub fn print(nodes: &[PlannedNode], out: &mut dyn Write) -> Result<()> {
    let mut shown = HashMap::new();
    for planned in nodes {
        let node = &planned.node;
        let steps = describe(planned);
        let likeness = Likeness {
            title: format!(
                "Kubernetes {} on {}/{}",
                node.version, node.spec.os, node.arch
            ),
            headings: steps.iter().map(|step| step.heading.clone()).collect(),
            entry_counts: steps.iter().map(|step| step.entries.len()).collect(),
        };
        writeln!(out)?;
        if let Some(first) = shown.get(&likeness) {
            print_differences(node.name, &steps, first, out)?;
        } else {
            print_in_full(&format!("{}: {}", node.name, likeness.title), &steps, out)?;
            let name = node.name;
            shown.insert(likeness, Shown { name, steps });
        }
    }
    Ok(())
}

/// The steps that run come first, and then those that are skipped.
fn describe(planned: &PlannedNode) -> Vec<StepText> {
    let entries = entries::in_order(planned);
    let mut outcomes: Vec<_> = planned.steps.iter().collect();
    outcomes.sort_by_key(|outcome| !outcome.ran);
    let describe_step = |outcome: &Outcome| {
        let of_step = entries
            .iter()
            .filter(|entry| entry.step == outcome.step.name);
        StepText {
            heading: heading(outcome),
            entries: of_step.map(|entry| format!("         {entry}")).collect(),
        }
    };
    outcomes.into_iter().map(describe_step).collect()
}

fn heading(
    Outcome {
        step, reason, ran, ..
    }: &Outcome,
) -> String {
    if !ran {
        return format!("  {} {}: {reason}", style("skip").yellow(), step.name);
    }
    let why = if step.tags.is_empty() {
        format!("({reason})")
    } else {
        format!("[{}] ({reason})", step.tags.join(", "))
    };
    format!(
        "  {}  {} {}",
        style("run").green(),
        step.name,
        style(why).dim()
    )
}

fn print_in_full(title: &str, steps: &[StepText], out: &mut dyn Write) -> Result<()> {
    writeln!(out, "{}", style(title).bold())?;
    for step in steps {
        writeln!(out, "{}", step.heading)?;
        for entry in &step.entries {
            writeln!(out, "{entry}")?;
        }
    }
    Ok(())
}

fn print_differences(
    name: &str,
    steps: &[StepText],
    first: &Shown,
    out: &mut dyn Write,
) -> Result<()> {
    let own_entries = steps.iter().flat_map(|step| &step.entries);
    let first_entries = first.steps.iter().flat_map(|step| &step.entries);
    let differing: Vec<_> = own_entries
        .zip(first_entries)
        .filter_map(|(own, of_first)| (own != of_first).then_some(own))
        .collect();
    let title = if differing.is_empty() {
        format!("{name}: the same steps and paths as {}", first.name)
    } else {
        format!(
            "{name}: the same steps and paths as {}, except for these",
            first.name
        )
    };
    writeln!(out, "{}", style(title).bold())?;
    for entry in differing {
        writeln!(out, "{entry}")?;
    }
    Ok(())
}
