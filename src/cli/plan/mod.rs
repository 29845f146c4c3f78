//! `nodebake plan`.

mod entries;
mod steps;
mod summary;

use std::io::Write;

use anyhow::Result;
use nodebake_core::facts::BaseFacts;
use nodebake_core::plan::Description;
use nodebake_core::report::Reporter;
use serde::{Serialize, Serializer};

use super::clusters::print_each;
use super::printing::{Printing, print_json};
use crate::job::{Clusters, Each, Inputs, Loaded, Project, Sources};
use crate::node::steps::{Outcome, PlannedNode};
use crate::spec::load::Secrets;
use summary::NodeSummary;

#[derive(clap::Args)]
pub struct Plan {
    #[command(flatten)]
    printing: Printing,

    /// Print only the summary, with one line for each node
    #[arg(long)]
    summary: bool,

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
        if self.printing.json {
            // A pipeline must get the errors of `--strict` in place of nodes to bake.
            report.warnings().check()?;
        }
        if self.printing.json && self.summary {
            let nodes: Vec<_> = planned.iter().map(NodeSummary::of).collect();
            return print_json(out, "nodes", nodes, report);
        }
        if self.printing.json {
            let nodes: Vec<_> = planned.iter().map(NodeInFull).collect();
            return print_json(out, "nodes", nodes, report);
        }
        summary::print(&planned, out)?;
        if !self.summary {
            steps::print(&planned, out)?;
        }
        Ok(())
    }
}

/// A node is described only while it is printed, so that one description is in memory at a time.
struct NodeInFull<'a>(&'a PlannedNode<'a>);

impl Serialize for NodeInFull<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Fields<'a> {
            #[serde(flatten)]
            summary: NodeSummary<'a>,
            steps: &'a [Outcome],
            entries: Vec<Description<'a>>,
        }
        let Self(planned) = self;
        let fields = Fields {
            summary: NodeSummary::of(planned),
            steps: &planned.steps,
            entries: entries::in_order(planned),
        };
        fields.serialize(serializer)
    }
}
