//! `render`: nodes as overlays.

use std::path::PathBuf;

use anyhow::Result;
use nodebake_core::facts::BaseFacts;
use nodebake_core::publish::{Drafts, unfinished};
use nodebake_disk::outputs::{PlanFormat, check_folder_name};
use nodebake_disk::overlay;
use rayon::prelude::*;

use super::base::BaseSource;
use super::overlays::{ClusterOverlays, Drafted, Overlays, Published};
use super::{Clusters, Inputs, Loaded, Outcome, PackageSource, Selection, Summary};
use crate::fetch::CacheMode;
use crate::node::reach::Column;

#[derive(Clone, Debug, Default, clap::Args)]
#[group(skip)]
pub struct Render {
    #[arg(short, long, value_name = "PATH", help = output_help())]
    pub output: PathBuf,

    /// Replace an existing output
    #[arg(long)]
    pub force: bool,

    #[command(flatten)]
    pub selection: Selection,

    #[command(flatten)]
    pub inputs: Inputs,
}

fn output_help() -> String {
    let suffixes = PlanFormat::usual_suffixes();
    format!("A directory, or a {suffixes} file; with --all, the folder for each node's directory")
}

impl Render {
    pub fn run(&self, clusters: &Clusters) -> Result<Outcome<Summary>> {
        if self.selection.among(clusters)?.all {
            check_folder_name(&self.output)?;
        }
        let overlays = Overlays {
            selection: &self.selection,
            output: &self.output,
            extension: "",
        };
        overlays.write_each(clusters, |cluster| self.write(cluster))
    }

    fn write(&self, cluster: &ClusterOverlays) -> Result<Published> {
        let project = &cluster.project;
        let report = cluster.report;
        let names = cluster.selection.names(project)?;
        let loaded = Loaded::checked(project, names, BaseFacts::NoBase, report)?;
        let mut outputs = cluster.outputs_of(&loaded.names);
        if cluster.selection.all {
            // A node's name may end like a format's suffix, and a final `/` always means a directory.
            outputs.iter_mut().for_each(|path| path.push(""));
        }
        let Some(first) = outputs.first() else {
            return Ok(Published::default());
        };
        unfinished::tell(&outputs, report);
        (outputs.iter()).try_for_each(|path| overlay::check(path, self.force))?;
        for node in project.nodes(&loaded.names, BaseFacts::NoBase)? {
            for warning in node.check_reach(Column::Overlay(project.planner.coverage()))? {
                report.warn(warning);
            }
        }
        let loaded = loaded
            .on_base(&BaseSource::Missing)?
            .with_addons(CacheMode::Use)?;

        let issued = loaded.issue()?;
        let nodes = loaded.plan(issued.sources(BaseFacts::NoBase, PackageSource::None))?;
        let resolved = loaded.seal(nodes, issued, None)?;
        let planned = cluster.started.elapsed();

        let drafts = Drafts::beside(first, self.force)?;
        let overlays = (resolved.plans.par_iter().zip(&outputs))
            .map(|(plan, output)| overlay::draft(plan, output, &drafts, report))
            .collect::<Result<Vec<_>>>()?;
        resolved.check_sources_unchanged()?;
        let drafted = Drafted {
            loaded: &loaded,
            resolved,
            overlays,
        };
        let outputs = cluster.publish(&drafts, &[drafted])?;
        Ok(Published { outputs, planned })
    }
}
