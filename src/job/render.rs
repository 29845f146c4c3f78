//! `render`: nodes as overlays.

use std::path::PathBuf;

use anyhow::Result;
use nodebake_core::facts::BaseFacts;
use nodebake_core::publish::{Drafts, unfinished};
use nodebake_core::report::Reporter;
use nodebake_disk::overlay;
use rayon::prelude::*;

use super::base::BaseSource;
use super::{Inputs, Loaded, Project, Selection, Sites, Summary};
use crate::fetch::Mode;
use crate::node::reach::Column;
use crate::spec::load::Secrets;

#[derive(Clone, Debug, Default, clap::Args)]
#[group(skip)]
pub struct Render {
    /// A directory, or a .tar, .tar.gz or .zip file; with --all, the folder for each node's directory
    #[arg(short, long, value_name = "PATH")]
    pub output: PathBuf,

    /// Replace an existing output
    #[arg(long)]
    pub force: bool,

    #[command(flatten)]
    pub selection: Selection,

    #[command(flatten)]
    pub inputs: Inputs,
}

impl Render {
    pub fn run(&self, sites: &Sites) -> Result<Summary> {
        let selection = self.selection.among(sites)?;
        Ok(Summary::of_each(sites, |site| {
            let own = Self {
                output: site.within(&self.output),
                selection: selection.clone(),
                inputs: site.inputs.clone(),
                ..self.clone()
            };
            own.run_one(site.report())
        }))
    }

    fn run_one(&self, report: &dyn Reporter) -> Result<Summary> {
        let mut summary = Summary::start();
        let project = Project::open(&self.inputs, Secrets::Read, report)?;
        let loaded = Loaded::checked(
            &project,
            self.selection.names(&project)?,
            BaseFacts::NoBase,
            report,
        )?;
        let outputs = self.selection.outputs(&loaded.names, &self.output, "");
        let Some(first) = outputs.first() else {
            return Ok(summary);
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
            .with_addons(Mode::Use)?;

        let resolved = loaded.resolve(loaded.plan(BaseFacts::NoBase)?, None)?;
        summary.planned = summary.started.elapsed();

        let drafts = Drafts::beside(first, self.force)?;
        let overlays = (resolved.plans.par_iter().zip(&outputs))
            .map(|(plan, output)| overlay::draft(plan, output, &drafts, report))
            .collect::<Result<Vec<_>>>()?;
        resolved.check_sources_unchanged()?;
        drafts.publish(&overlays, &[], report)?;
        loaded.remember(resolved.made());
        summary.written = summary.started.elapsed();
        Ok(summary.listing(&resolved, outputs.into_iter().map(Some)))
    }
}
