//! `nodebake plan`.

use std::io::Write;

use anyhow::Result;
use console::style;
use serde_json::json;

use super::Printing;
use crate::facts::BaseFacts;
use crate::job::{Inputs, Loaded, Project};
use crate::plan::Description;
use crate::report::Reporter;
use crate::steps::Planned;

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
        loaded.warn(&planned);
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
        Ok(writeln!(
            out,
            "{:#}",
            json!({"version": 1, "nodes": planned.iter().map(describe).collect::<Vec<_>>()})
        )?)
    }
}

/// In the order of the steps, with each step's references after its other entries.
fn entries<'a>(planned: &'a Planned) -> Vec<Description<'a>> {
    let mut entries: Vec<_> = planned.outline.descriptions().collect();
    entries.sort_by_cached_key(|entry| planned.steps.iter().position(|it| it.name == entry.step));
    entries
}

fn print(planned: &Planned, out: &mut dyn Write) -> Result<()> {
    let (node, entries) = (&planned.node, entries(planned));
    let title = format!(
        "{}: Kubernetes {} on {}/{}",
        node.name, node.version, node.spec.os, node.arch
    );
    writeln!(out, "{}", style(title).bold())?;
    for step in planned.steps.iter().filter(|step| step.ran) {
        let tags = if step.tags.is_empty() {
            String::new()
        } else {
            format!(" [{}]", step.tags.join(", "))
        };
        writeln!(
            out,
            "  {}  {}{} {}",
            style("run").green(),
            step.name,
            style(tags).dim(),
            style(format!("({})", step.reason)).dim()
        )?;
        for entry in entries.iter().filter(|entry| entry.step == step.name) {
            writeln!(out, "         {entry}")?;
        }
    }
    for step in planned.steps.iter().filter(|step| !step.ran) {
        writeln!(
            out,
            "  {} {}: {}",
            style("skip").yellow(),
            step.name,
            step.reason
        )?;
    }
    Ok(writeln!(out)?)
}
