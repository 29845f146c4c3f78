//! `nodebake plan`.

use std::io::Write;

use anyhow::Result;
use console::style;
use serde_json::json;

use super::Format;
use crate::artifacts::Lookup;
use crate::facts::Facts;
use crate::job::{Inputs, Issue, Project};
use crate::node::Node;
use crate::plan::Description;
use crate::report::Reporter;
use crate::steps::Planned;

#[derive(clap::Args)]
pub struct Plan {
    #[command(flatten)]
    format: Format,

    /// The node [default: every node]
    #[arg(short, long, value_name = "NAME")]
    node: Option<String>,

    #[command(flatten)]
    inputs: Inputs,
}

impl Plan {
    pub fn run(self, report: &dyn Reporter, out: &mut dyn Write) -> Result<()> {
        let project = Project::open(&self.inputs, report)?;
        let facts = Facts::default();
        let nodes = project.nodes(
            &self.node.map_or_else(|| project.names(), |name| vec![name]),
            &facts,
        )?;
        let planned = project.plan_nodes(&nodes, Lookup::Local, Issue::Nothing, report)?;
        project.warn(&planned, report);
        let mut pairs = nodes.iter().zip(&planned);
        if !self.format.json {
            return pairs.try_for_each(|(node, planned)| print(node, planned, out));
        }
        let describe = |(node, planned): (&Node, &Planned)| {
            json!({
                "name": node.name,
                "kubernetesVersion": node.version,
                "os": node.spec.os,
                "arch": node.arch,
                "steps": planned.steps,
                "entries": planned.plan.entries.iter().map(Description::of).collect::<Vec<_>>(),
            })
        };
        Ok(writeln!(
            out,
            "{:#}",
            json!({"version": 1, "nodes": pairs.map(describe).collect::<Vec<_>>()})
        )?)
    }
}

fn print(node: &Node, planned: &Planned, out: &mut dyn Write) -> Result<()> {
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
        for entry in planned
            .plan
            .entries
            .iter()
            .filter(|entry| entry.step == step.name)
        {
            writeln!(out, "         {}", Description::of(entry))?;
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
