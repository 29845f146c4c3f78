//! `bake`: nodes as disk images.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Instant;

use anyhow::Result;

use super::selection::in_new_folders;
use super::summary::Output;
use super::{Inputs, Issue, Project, Selection, Summary};
use crate::artifacts::Lookup;
use crate::disk;
use crate::facts::Facts;
use crate::output::{self, Scratch};
use crate::plan::HostFile;
use crate::platform::{Arch, Os};
use crate::provenance::{self, Inventory};
use crate::report::Reporter;
use crate::rootfs::ReadFs;

#[derive(Clone, Debug, Default, clap::Args)]
#[group(skip)]
pub struct Bake {
    /// The disk image to start from, in raw, qcow2, vmdk or vhdx; it is never written [default: the spec's `base`]
    #[arg(long, value_name = "IMAGE")]
    pub base: Option<PathBuf>,

    /// The new image, whose extension picks its format; with --all, the folder for each NODE.qcow2
    #[arg(short, long, value_name = "PATH")]
    pub output: PathBuf,

    /// With --all, the format of the images [default: qcow2]
    #[arg(long, value_enum, ignore_case = true)]
    #[arg(requires = "all", conflicts_with = "node")]
    pub format: Option<disk::Format>,

    /// Replace an existing output
    #[arg(long)]
    pub force: bool,

    /// Write no checksum file, manifest or SBOM beside the image
    #[arg(long)]
    pub no_provenance: bool,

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
        let mut payload = rehearse(&project, &names, Lookup::Local, report)?;
        let mut summary = Summary {
            outputs: Vec::new(),
            shared: Vec::new(),
            digests: Default::default(),
            started,
            planned: started.elapsed(),
            written: started.elapsed(),
        };
        if names.is_empty() {
            return Ok(summary);
        }
        let extension = format!(".{}", self.format.unwrap_or(disk::Format::Qcow2).name());
        let outputs = self.selection.outputs(&names, &self.output, &extension);
        let base = match &self.base {
            Some(base) => base.clone(),
            None => {
                // Before a long download.
                for path in &outputs {
                    output::check_file(path, self.force)?;
                }
                project.base(report)?
            }
        };
        if project.knows_downloads(&names)? {
            payload = rehearse(&project, &names, Lookup::Complete, report)?;
        }
        let inventory = Inventory::default();
        let observe = |outputs: &[usize], fs: &dyn ReadFs| {
            inventory.observe(outputs, fs);
            Ok(())
        };
        // An image never lies beside another's records, whoever is killed or bakes it too.
        let turn = OnceLock::new();
        let before_publishing = || {
            let folder = output::parent(outputs.first().unwrap_or(&self.output));
            let _ = turn.set(Scratch::exclusive(folder, report.cancellation())?);
            (outputs.iter()).try_for_each(|path| output::check_file(path, self.force))?;
            outputs.iter().try_for_each(|path| provenance::remove(path))
        };
        let request = disk::Request {
            base: &base,
            outputs: &outputs,
            force: self.force,
            payload: &payload,
            options: &self.disk,
            observer: (!self.no_provenance).then_some(&observe),
            before_publishing: &before_publishing,
        };
        let plans = |facts: &Facts| {
            if facts.os == Some(Os::Linux) && facts.init_system.is_none() {
                report.warn(&format!(
                    "{} has neither systemd nor sysvinit, so it may not start the kubelet",
                    base.display()
                ));
            }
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
        summary.written = started.elapsed();
        let nodes = project.nodes(&names, &baked.facts)?;
        summary.outputs = Output::list(names, outputs.clone(), baked.plans.iter());
        if !self.no_provenance {
            let bake = provenance::Bake {
                base: &base,
                shared: &baked.shared,
            };
            let images = nodes
                .iter()
                .zip(&baked.plans)
                .zip(&summary.outputs)
                .enumerate()
                .map(|(index, ((node, plan), output))| provenance::Image {
                    node,
                    plan,
                    path: &output.path,
                    installed: inventory.of(index, node.spec.os),
                });
            summary.digests = provenance::write(&bake, &images.collect::<Vec<_>>(), report)?;
            summary
                .outputs
                .iter_mut()
                .for_each(|output| output.provenance = provenance::files(&output.path).into());
        }
        summary.shared = baked.shared;
        Ok(summary)
    }

    /// Finds what is wrong with the spec, without the base and without writing anything.
    pub fn validate(&self, report: &dyn Reporter) -> Result<()> {
        let project = Project::open(&self.inputs, report)?;
        let names = self.selection.names(&project)?;
        rehearse(&project, &names, Lookup::Local, report).map(drop)
    }
}

/// Plans before the base is opened, so that bad input is refused at once, and returns the payload.
/// The base may have either architecture, and a runtime or none, so passing as one of those is enough.
fn rehearse(
    project: &Project,
    names: &[String],
    lookup: Lookup,
    report: &dyn Reporter,
) -> Result<Vec<HostFile>> {
    let under = |arch, has_runtime: bool| {
        let facts = Facts {
            arch,
            runtime_programs: Vec::from_iter(has_runtime.then(|| "containerd".to_owned())),
            cni_bin_dir: has_runtime.then(|| "/opt/cni/bin".to_owned()),
            ..Facts::default()
        };
        let nodes = project.nodes(names, &facts)?;
        project.plan(&nodes, lookup, Issue::Nothing, report)
    };
    let arm = Some(Arch::Arm64);
    let planned = under(None, false).or_else(|error| {
        let mut others = [(None, true), (arm, false), (arm, true)].into_iter();
        let passed = others.find_map(|(arch, has_runtime)| under(arch, has_runtime).ok());
        passed.ok_or(error)
    })?;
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
