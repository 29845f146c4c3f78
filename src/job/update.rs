//! `update`: bundles for running nodes. It is a bake's line, with a bundle in place of a disk.

use std::cell::OnceCell;
use std::path::PathBuf;

use anyhow::Result;

use super::base::BaseSource;
use super::{BaseChoice, BaseFiles, Inputs, Loaded, Project, Selection, Sites, Summary};
use crate::error::refuse;
use crate::facts::{BaseFacts, Facts};
use crate::fetch::Mode;
use crate::load::Secrets;
use crate::node::Node;
use crate::plan::{Action, Plan};
use crate::publish::{self, Drafts};
use crate::report::Reporter;
use crate::resolve::Resolved;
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
            let loaded = Loaded::new(&project, names, report)?.for_update()?;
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
            let (resolved, base_files) = self.resolve(loaded, base, facts, report)?;
            summary.planned = summary.started.elapsed();
            let filter = &self.inputs.filter;
            let is_whole = filter.tags.is_empty() && filter.skip_tags.is_empty();
            for (node, plan) in resolved.nodes.iter().zip(&resolved.plans) {
                let script = Script {
                    node,
                    plan,
                    is_whole,
                }
                .render(project.planner.templates())?;
                let bundle = update::bundle(plan, script, &base_files, &resolved.digests, report)?;
                for output in output_of(node) {
                    bundles.push(overlay::draft(&bundle, &output, &drafts, report)?);
                }
            }
            resolved.check_sources_unchanged()?;
            all.push(resolved);
        }
        drafts.publish(&bundles, &[], report)?;
        let mut resolved = Resolved::default();
        for ((_, loaded, _), more) in groups.iter().zip(all) {
            loaded.remember(&more.nodes);
            resolved.append(more);
        }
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
        let mut summary = summary.listing(&resolved, resolved.nodes.iter().map(output_of));
        summary
            .outputs
            .sort_by_cached_key(|it| names.iter().position(|name| *name == it.node));
        Ok(summary)
    }

    /// The Plans for the nodes of one base, and the list of that base's own files.
    fn resolve<'a>(
        &self,
        loaded: &'a Loaded,
        base: &BaseSource,
        facts: &'a OnceCell<Facts>,
        report: &dyn Reporter,
    ) -> Result<(Resolved<'a>, String)> {
        let base = disk::Base::examine(
            &base.file(loaded.project, Mode::Use, report)?,
            self.base.allow_backing_file,
            report,
        )?;
        disk::read(&base, report, |engine| {
            let found = engine.facts()?;
            let mut issued = loaded.plan(BaseFacts::Known(facts.get_or_init(|| found)))?;
            if loaded.project.planner.places_artifacts() {
                for planned in &mut issued.planned {
                    update::add_tools(&planned.node, &mut planned.outline)?;
                }
            }
            engine.with_files(|fs| {
                let base = BaseFiles { fs, obstacle: None };
                Ok((loaded.resolve(issued, Some(base))?, update::base_files(fs)?))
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
