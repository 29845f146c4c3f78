//! `bake`: nodes as disk images.

use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Instant;

use anyhow::Result;

use super::selection::in_new_folders;
use super::summary::Output;
use super::{Inputs, Project, Selection, Summary};
use crate::disk;
use crate::facts::{BaseFacts, Facts};
use crate::platform::Os;
use crate::provenance::{self, Inventory};
use crate::publish::{self, Scratch};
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
        let loaded = super::Loaded::new(&project, names.clone(), report)?;
        loaded.plan_without_base(BaseFacts::Unknown)?;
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
                    publish::check_file(path, self.force)?;
                }
                project.base(report)?
            }
        };
        let inventory = Inventory::default();
        let observe = |outputs: &[usize], fs: &dyn ReadFs| {
            inventory.observe(outputs, fs);
            Ok(())
        };
        // An image never lies beside another's records, whoever is killed or bakes it too.
        let turn = OnceLock::new();
        let before_publishing = || {
            let folder = publish::parent(outputs.first().unwrap_or(&self.output));
            let _ = turn.set(Scratch::exclusive(folder, report.cancellation())?);
            (outputs.iter()).try_for_each(|path| publish::check_file(path, self.force))?;
            outputs.iter().try_for_each(|path| provenance::remove(path))
        };
        let request = disk::Request {
            base: &base,
            outputs: &outputs,
            force: self.force,
            payload: &[],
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
            Ok(loaded.resolve(loaded.plan(BaseFacts::Known(facts))?)?.plans)
        };
        let baked = in_new_folders(&outputs, || disk::bake(&request, report, &plans))?;
        summary.written = started.elapsed();
        let nodes = project.nodes(&names, BaseFacts::Known(&baked.facts))?;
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
        super::Loaded::new(&project, names, report)?
            .plan_without_base(BaseFacts::Unknown)
            .map(drop)
    }
}
