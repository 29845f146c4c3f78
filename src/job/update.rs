//! `update`: bundles for running nodes. It is a bake's line, with a bundle in place of a disk.

use std::cell::OnceCell;
use std::path::PathBuf;

use anyhow::Result;

use super::{BaseChoice, BaseFiles, Inputs, Loaded, Project, Selection, Summary};
use crate::error::refuse;
use crate::facts::BaseFacts;
use crate::fetch::Mode;
use crate::node::Node;
use crate::plan::{Action, Plan};
use crate::publish::{self, Drafts};
use crate::report::Reporter;
use crate::update::{self, Script};
use crate::{disk, overlay};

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

    #[command(flatten)]
    pub selection: Selection,

    #[command(flatten)]
    pub inputs: Inputs,
}

impl Update {
    /// The summary lists the bundles in the order in which to apply them.
    pub fn run(&self, report: &dyn Reporter) -> Result<Summary> {
        let mut summary = Summary::start();
        let project = Project::open(&self.inputs, report)?;
        let loaded = Loaded::new(&project, self.names(&project, report)?, report)?.for_update()?;
        loaded.plan_without_base(BaseFacts::Unknown)?;
        let outputs = self.checked_outputs(&loaded.names, report)?;
        let loaded = loaded.with_addons(Mode::Use)?;
        let Some(first) = outputs.first() else {
            return Ok(summary);
        };
        let base = self.base.file(&project, Mode::Use, report)?;
        let facts = OnceCell::new();
        let (resolved, base_files) = disk::read(
            &disk::Base::examine(&base, self.base.allow_backing_file, report)?,
            report,
            |engine| {
                let found = engine.facts()?;
                let mut issued = loaded.plan(BaseFacts::Known(facts.get_or_init(|| found)))?;
                if project.planner.places_artifacts() {
                    for planned in &mut issued.planned {
                        update::add_tools(&planned.node, &mut planned.outline)?;
                    }
                }
                engine.with_files(|fs| {
                    let base = BaseFiles { fs, obstacle: None };
                    Ok((loaded.resolve(issued, Some(base))?, update::base_files(fs)?))
                })?
            },
        )?;
        summary.planned = summary.started.elapsed();

        let filter = &self.inputs.filter;
        let is_whole = filter.tags.is_empty() && filter.skip_tags.is_empty();
        let drafts = Drafts::beside(first, self.force)?;
        let mut bundles = Vec::new();
        for ((node, plan), output) in resolved.nodes.iter().zip(&resolved.plans).zip(&outputs) {
            let script = Script {
                node,
                plan,
                is_whole,
            };
            let script = script.render(project.planner.templates())?;
            let bundle = update::bundle(plan, script, &base_files, &resolved.digests, report)?;
            bundles.push(overlay::draft(&bundle, output, &drafts, report)?);
        }
        resolved.check_sources_unchanged()?;
        drafts.publish(&bundles, &[], report)?;
        loaded.remember(&resolved.nodes);
        let has_packages = |it: &Node| {
            it.spec.os_packages.wanted(it.os_family).next().is_some() || it.spec.os_packages.upgrade
        };
        if resolved.nodes.iter().any(has_packages)
            || resolved
                .plans
                .iter()
                .flat_map(Plan::actions)
                .any(Action::runs_guest_code)
        {
            report.notice("an update leaves `osPackages`, `packages` and `run` as they were baked; to change those, bake the node");
        }
        report.notice("apply the bundles in this order, and each control-plane node's only once the one before has succeeded. Where the minor of Kubernetes changes, drain the node before and uncordon it after");
        summary.written = summary.started.elapsed();
        Ok(summary.listing(&resolved, outputs.into_iter().map(Some)))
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
