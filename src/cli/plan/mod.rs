//! `nodebake plan`.

use std::io::Write;

use anyhow::Result;
use console::style;
use nodebake_core::facts::BaseFacts;
use nodebake_core::plan::Description;
use nodebake_core::report::Reporter;
use serde::{Serialize, Serializer};
use serde_json::json;

use super::clusters::print_each;
use super::printing::{Printing, print_json};
use crate::job::{Clusters, Each, Inputs, Loaded, Project, Sources};
use crate::node::steps::{Outcome, PlannedNode};
use crate::spec::load::Secrets;

#[derive(clap::Args)]
pub struct Plan {
    #[command(flatten)]
    printing: Printing,

    /// The node [default: every node]
    #[arg(short, long, value_name = "NAME")]
    node: Option<String>,

    #[command(flatten)]
    each: Each,

    #[command(flatten)]
    inputs: Inputs,
}

impl Plan {
    pub fn run(self, report: &dyn Reporter, out: &mut dyn Write) -> Result<()> {
        let clusters = Clusters::new(&self.each.each, &self.inputs, report);
        print_each(&clusters, self.printing.json, out, |cluster, out| {
            self.print(&cluster.inputs, cluster.report(), out)
        })
    }

    fn print(&self, inputs: &Inputs, report: &dyn Reporter, out: &mut dyn Write) -> Result<()> {
        let project = Project::open(inputs, Secrets::NotNeeded, report)?;
        let loaded = Loaded::new(&project, project.one_or_all(self.node.as_deref()), report)?;
        let planned = loaded.plan(Sources::stored(BaseFacts::NoBase))?;
        loaded.warn(&planned)?;
        if !self.printing.json {
            return planned.iter().try_for_each(|planned| print(planned, out));
        }
        let nodes: Vec<_> = planned.iter().map(Described).collect();
        print_json(out, "nodes", nodes, report)
    }
}

/// Only one node's description is in memory at a time.
struct Described<'a>(&'a PlannedNode<'a>);

impl Serialize for Described<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let PlannedNode { node, steps, .. } = self.0;
        let described = json!({
            "name": node.name,
            "kubernetesVersion": node.version,
            "os": node.spec.os,
            "arch": node.arch,
            "steps": steps,
            "entries": entries(self.0),
        });
        described.serialize(serializer)
    }
}

/// Lists the entries in the order of the steps, with each step's references after its other entries.
fn entries<'a>(planned: &'a PlannedNode) -> Vec<Description<'a>> {
    let mut entries: Vec<_> = planned.outline.descriptions().collect();
    entries.sort_by_cached_key(|entry| {
        planned
            .steps
            .iter()
            .position(|outcome| outcome.step.name == entry.step)
    });
    entries
}

fn print(planned: &PlannedNode, out: &mut dyn Write) -> Result<()> {
    let node = &planned.node;
    let entries = entries(planned);
    let title = format!(
        "{}: Kubernetes {} on {}/{}",
        node.name, node.version, node.spec.os, node.arch
    );
    writeln!(out, "{}", style(title).bold())?;
    let (run, skipped): (Vec<_>, Vec<_>) = planned.steps.iter().partition(|outcome| outcome.ran);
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
