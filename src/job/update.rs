//! `update`: bundles for running nodes. It is a bake's line, with a bundle in place of a disk.

use std::cell::OnceCell;
use std::path::PathBuf;

use anyhow::Result;
use nodebake_core::error::refuse;
use nodebake_core::facts::earlier;
use nodebake_core::facts::{BaseFacts, Facts};
use nodebake_core::plan::Plan;
use nodebake_core::publish::{self, Drafts};
use nodebake_core::report::Reporter;
use nodebake_core::values::ImagePath;
use nodebake_disk as disk;
use nodebake_disk::ReadOptions;
use nodebake_disk::overlay;

use super::base::BaseSource;
use super::{BaseChoice, BaseFiles, Inputs, Loaded, Project, Selection, Sites, Summary};
use crate::fetch::Mode;
use crate::fetch::resolve::Resolved;
use crate::job::bundle::{self, Bundler};
use crate::node::Node;
use crate::spec::load::Secrets;

#[derive(Clone, Debug, Default, clap::Args)]
#[group(skip)]
pub struct Update {
    #[command(flatten)]
    pub base: BaseChoice,

    /// The bundle, a .tar file; with --all, the folder for each NODE.tar
    #[arg(short, long, value_name = "PATH")]
    pub output: PathBuf,

    /// Replace an existing output
    #[arg(long)]
    pub force: bool,

    /// Carry the base's file at this path, for a node whose script asks for it (repeatable)
    #[arg(long, value_name = "PATH")]
    pub restore: Vec<ImagePath>,

    #[command(flatten)]
    pub reading: ReadOptions,

    #[command(flatten)]
    pub selection: Selection,

    #[command(flatten)]
    pub inputs: Inputs,
}

impl Update {
    /// The summary lists the bundles in the order in which to apply them.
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
        let names = self.names(&project, report)?;
        project.cluster.spec.check_secrets(&names)?;
        let outputs = self.checked_outputs(&names, report)?;
        let Some(first) = outputs.first() else {
            return Ok(summary);
        };
        let load = |(base, names)| {
            let loaded = Loaded::new(&project, names, report)?
                .on_base(&base)?
                .for_update()?;
            loaded.plan_without_base(BaseFacts::Unknown)?;
            anyhow::Ok((base, loaded.with_addons(Mode::Use)?, OnceCell::new()))
        };
        let groups = self
            .base
            .groups(&project, &names, self.selection.all, report)?;
        let groups = groups.into_iter().map(load).collect::<Result<Vec<_>>>()?;
        let (drafts, mut bundles, mut all) =
            (Drafts::beside(first, self.force)?, Vec::new(), Vec::new());
        let output_of = |node: &Node| {
            self.selection
                .outputs(&[node.name.into()], &self.output, ".tar")
        };
        for (base, loaded, facts) in &groups {
            let (resolved, own) = self.bundles(loaded, base, facts, report)?;
            summary.planned = summary.started.elapsed();
            for (node, bundle) in resolved.nodes.iter().zip(&own) {
                for output in output_of(node) {
                    bundles.push(overlay::draft(bundle, &output, &drafts, report)?);
                }
            }
            resolved.check_sources_unchanged()?;
            all.push(resolved);
        }
        drafts.publish(&bundles, &[], report)?;
        let mut resolved = Resolved::default();
        for ((_, loaded, _), more) in groups.iter().zip(all) {
            loaded.remember(more.made());
            resolved.append(more);
        }
        report.notice("apply the bundles in this order, and each control-plane node's only once the one before has succeeded. Where the minor of Kubernetes changes, drain the node before and uncordon it after");
        summary.written = summary.started.elapsed();
        let mut summary = summary.listing(&resolved, resolved.nodes.iter().map(output_of));
        summary
            .outputs
            .sort_by_cached_key(|it| names.iter().position(|name| *name == it.node));
        Ok(summary)
    }

    /// The Plans for the nodes of one base, and a bundle for each.
    fn bundles<'a>(
        &self,
        loaded: &'a Loaded,
        base: &BaseSource,
        facts: &'a OnceCell<Facts>,
        report: &dyn Reporter,
    ) -> Result<(Resolved<'a>, Vec<Plan>)> {
        let base = disk::Base::examine(
            &base.file(loaded.project, Mode::Use, report)?,
            self.base.allow_backing_file,
            report,
        )?;
        let engine = self.reading.or(loaded.project.cluster.spec.engine);
        disk::read(&base, engine, report, |engine| {
            let found = engine.facts()?;
            let facts = facts.get_or_init(|| found);
            let mut issued = loaded.plan(BaseFacts::Known(facts))?;
            if !loaded.project.planner.skips_artifacts() {
                for planned in &mut issued.planned {
                    bundle::add_tools(&planned.node, &mut planned.outline)?;
                }
            }
            engine.with_files(|fs| {
                let resolved = loaded.resolve(issued, Some(BaseFiles { fs, obstacle: None }))?;
                let unbaked = earlier::unbaked(fs, facts.record.as_ref(), facts.os)?;
                let mut bundler = Bundler::new(&unbaked, loaded.project.planner.templates())?;
                bundler.brings_new_keys = loaded.stored().brings_new_keys();
                bundler.replaced = loaded.stored().cluster.replaced.clone();
                bundler
                    .replaced
                    .extend(self.restore.iter().map(ToString::to_string));
                // A baked image that is given as the base no longer has what its own bake replaced.
                for (path, original) in facts.record.iter().flat_map(|record| &record.replaced) {
                    if original.is_lost() {
                        bundler.replaced.remove(path);
                    }
                }
                let bundles = resolved.made().map(|made| {
                    bundler.plan(made.node, made.plan, made.record, &resolved.digests, report)
                });
                let bundles = bundles.collect::<Result<_>>()?;
                Ok((resolved, bundles))
            })?
        })
    }

    /// The control plane comes first, as no kubelet may be newer than an API server.
    fn names(&self, project: &Project, report: &dyn Reporter) -> Result<Vec<String>> {
        if !project.cluster.is_static() {
            let message = "kubeadm looks after this cluster's nodes; use `kubeadm upgrade`, or replace them with new images";
            let spec = &project.cluster.spec;
            return Err(spec.fault(&["kubernetes", "bootstrap"], message));
        }
        let mut nodes = project.nodes(&self.selection.names(project)?, BaseFacts::Unknown)?;
        for node in nodes.extract_if(.., |node| !node.is_linux()) {
            let message = "a Windows node takes no update; drain it, and give it a new image";
            if !self.selection.all {
                return Err(node.fault(&["os"], message));
            }
            report.notice(&format!("{} is left out: {message}", node.name));
        }
        nodes.sort_by_key(|node| !node.spec.is_control_plane());
        Ok(nodes.iter().map(|node| node.name.to_owned()).collect())
    }

    fn checked_outputs(&self, names: &[String], report: &dyn Reporter) -> Result<Vec<PathBuf>> {
        let outputs = self.selection.outputs(names, &self.output, ".tar");
        publish::unfinished::tell(&outputs, report);
        for output in &outputs {
            if !(output.extension()).is_some_and(|it| it.eq_ignore_ascii_case("tar")) {
                let name = output.display();
                refuse!("{name}: a bundle is a tar archive; end its name in .tar");
            }
            publish::check_file(output, self.force)?;
        }
        Ok(outputs)
    }
}
