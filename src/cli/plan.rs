//! `nodebake plan`.

use std::io::Write;

use anyhow::Result;
use console::style;
use serde_json::json;

use super::{Printing, print_json};
use crate::facts::BaseFacts;
use crate::job::{Inputs, Loaded, Project};
use crate::plan::Description;
use crate::report::Reporter;
use crate::steps::{Outcome, Planned};

#[derive(clap::Args)]
pub struct Plan {
    #[command(flatten)]
    printing: Printing,

    /// The node [default: every node]
    #[arg(short, long, value_name = "NAME")]
    node: Option<String>,

    #[command(flatten)]
    inputs: Inputs,
}

impl Plan {
    pub fn run(self, report: &dyn Reporter, out: &mut dyn Write) -> Result<()> {
        let project = Project::open(&self.inputs, report)?;
        let loaded = Loaded::new(&project, project.one_or_all(self.node.as_deref()), report)?;
        let planned = loaded.preview(BaseFacts::NoBase)?;
        loaded.warn(&planned)?;
        if !self.printing.json {
            return planned.iter().try_for_each(|it| print(it, out));
        }
        let describe = |planned @ Planned { node, .. }: &Planned| {
            json!({
                "name": node.name,
                "kubernetesVersion": node.version,
                "os": node.spec.os,
                "arch": node.arch,
                "steps": planned.steps,
                "entries": entries(planned),
            })
        };
        print_json(
            out,
            "nodes",
            Vec::from_iter(planned.iter().map(describe)),
            report,
        )
    }
}

/// In the order of the steps, with each step's references after its other entries.
fn entries<'a>(planned: &'a Planned) -> Vec<Description<'a>> {
    let mut entries: Vec<_> = planned.outline.descriptions().collect();
    entries.sort_by_cached_key(|entry| {
        planned
            .steps
            .iter()
            .position(|it| it.step.name == entry.step)
    });
    entries
}

fn print(planned: &Planned, out: &mut dyn Write) -> Result<()> {
    let (node, entries) = (&planned.node, entries(planned));
    let title = format!(
        "{}: Kubernetes {} on {}/{}",
        node.name, node.version, node.spec.os, node.arch
    );
    writeln!(out, "{}", style(title).bold())?;
    let (run, skipped): (Vec<_>, Vec<_>) = planned.steps.iter().partition(|it| it.ran);
    for Outcome { step, reason, .. } in run {
        let tags = (!step.tags.is_empty()).then(|| format!(" [{}]", step.tags.join(", ")));
        let why = style(format!("{} ({reason})", tags.unwrap_or_default())).dim();
        writeln!(out, "  {}  {}{why}", style("run").green(), step.name)?;
        for entry in entries.iter().filter(|entry| entry.step == step.name) {
            writeln!(out, "         {entry}")?;
        }
    }
    for Outcome { step, reason, .. } in skipped {
        writeln!(out, "  {} {}: {reason}", style("skip").yellow(), step.name)?;
    }
    Ok(writeln!(out)?)
}
