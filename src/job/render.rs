//! `render`: nodes as overlays.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use rayon::prelude::*;

use super::selection::in_new_folders;
use super::summary::Output;
use super::{Inputs, Project, Selection, Summary};
use crate::overlay;
use crate::report::Reporter;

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
    pub fn run(&self, report: &dyn Reporter) -> Result<Summary> {
        let started = Instant::now();
        let project = Project::open(&self.inputs, report)?;
        let names = self.selection.names(&project)?;
        let paths = self.selection.outputs(&names, &self.output, "");
        let (planned, planning) = in_new_folders(&paths, || {
            paths
                .iter()
                .try_for_each(|path| overlay::check(path, self.force))?;
            let loaded = super::Loaded::new(&project, names.clone(), report)?;
            loaded.plan_without_base(crate::facts::BaseFacts::NoBase)?;
            let planned = loaded
                .resolve(loaded.plan(crate::facts::BaseFacts::NoBase)?)?
                .plans;
            let planning = started.elapsed();
            planned
                .par_iter()
                .zip(&paths)
                .try_for_each(|(plan, path)| overlay::write(plan, path, self.force, report))?;
            Ok((planned, planning))
        })?;
        let outputs = Output::list(names, paths, planned.iter());
        Ok(Summary {
            outputs,
            shared: Vec::new(),
            digests: Default::default(),
            started,
            planned: planning,
            written: started.elapsed(),
        })
    }
}
