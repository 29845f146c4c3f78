//! `bake`: nodes as disk images.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;

use super::selection::in_new_folders;
use super::summary::Output;
use super::{Inputs, Issue, Project, Selection, Summary};
use crate::artifacts::Lookup;
use crate::disk;
use crate::facts::Facts;
use crate::plan::HostFile;
use crate::platform::Arch;
use crate::report::Reporter;

#[derive(Clone, Debug, Default, clap::Args)]
#[group(skip)]
pub struct Bake {
    /// The disk image to start from, in raw, qcow2, vmdk or vhdx; it is never written
    #[arg(long, value_name = "IMAGE")]
    pub base: PathBuf,

    /// The new image, whose extension picks its format; with --all, the folder for each NODE.qcow2
    #[arg(short, long, value_name = "PATH")]
    pub output: PathBuf,

    /// With --all, the format of the images [default: qcow2]
    #[arg(long, value_enum, requires = "all", ignore_case = true)]
    pub format: Option<disk::Format>,

    /// Replace an existing output
    #[arg(long)]
    pub force: bool,

    #[command(flatten)]
    pub disk: disk::Options,

    #[command(flatten)]
    pub selection: Selection,

    #[command(flatten)]
    pub inputs: Inputs,
}

impl Bake {
    pub fn run(&self, report: &dyn Reporter) -> Result<Summary> {
        let started = Instant::now();
        let project = Project::open(&self.inputs, report)?;
        let names = self.selection.names(&project)?;
        let payload = rehearse(&project, &names, report)?;
        let mut summary = Summary {
            outputs: Vec::new(),
            shared: Vec::new(),
            planning: started.elapsed(),
            started,
        };
        if names.is_empty() {
            return Ok(summary);
        }
        let extension = format!(".{}", self.format.unwrap_or(disk::Format::Qcow2).name());
        let outputs = self.selection.outputs(&names, &self.output, &extension);
        let request = disk::Request {
            base: &self.base,
            outputs: &outputs,
            force: self.force,
            payload: &payload,
            options: &self.disk,
            observer: None,
        };
        let plans = |facts: &Facts| {
            let planned = project.plan(
                &project.nodes(&names, facts)?,
                Lookup::Complete,
                Issue::WhatIsMissing,
                report,
            )?;
            project.warn(&planned, report);
            Ok(planned.into_iter().map(|node| node.plan).collect())
        };
        let baked = in_new_folders(&outputs, || disk::bake(&request, report, &plans))?;
        summary.outputs = Output::list(names, outputs, baked.plans.iter());
        summary.shared = baked.shared;
        Ok(summary)
    }

    /// Finds what is wrong with the spec, without the base and without writing anything.
    pub fn validate(&self, report: &dyn Reporter) -> Result<()> {
        let project = Project::open(&self.inputs, report)?;
        rehearse(&project, &self.selection.names(&project)?, report).map(drop)
    }
}

/// Plans before the base is opened, so that bad input is refused at once, and returns the payload.
/// The base may turn out to have either architecture, so passing under one of them is enough.
fn rehearse(project: &Project, names: &[String], report: &dyn Reporter) -> Result<Vec<HostFile>> {
    let under = |arch| {
        let facts = Facts {
            arch,
            ..Facts::default()
        };
        project.plan(
            &project.nodes(names, &facts)?,
            Lookup::Local,
            Issue::Nothing,
            report,
        )
    };
    let planned = under(None).or_else(|error| under(Some(Arch::Arm64)).map_err(|_| error))?;
    let files = planned
        .iter()
        .flat_map(|node| node.plan.host_files())
        .filter(|file| file.size > 0);
    Ok(files
        .cloned()
        .collect::<BTreeSet<_>>()
        .into_iter()
        .collect())
}
