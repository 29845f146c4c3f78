//! `update`: bundles for running nodes. It has the same stages as a bake, with a bundle in place of
//! a disk.

use std::cell::OnceCell;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use nodebake_core::error::refuse;
use nodebake_core::facts::earlier;
use nodebake_core::facts::{BaseFacts, Facts};
use nodebake_core::plan::Plan;
use nodebake_core::publish::{self, Drafts};
use nodebake_core::report::Reporter;
use nodebake_core::values::ImagePath;
use nodebake_disk as disk;
use nodebake_disk::overlay;

use super::base::BaseSource;
use super::disk_flags::ReadOptions;
use super::overlays::{ClusterOverlays, Drafted, Overlays, Published};
use super::{
    BaseChoice, BaseFiles, Clusters, Inputs, Loaded, Outcome, PackageSource, Selection, Sources,
    Summary,
};
use crate::fetch::CacheMode;
use crate::fetch::resolve::Resolved;
use crate::job::bundle::Bundler;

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

    /// Include the base's original file at this path, when the update script on a node asks for it (repeatable)
    #[arg(long, value_name = "PATH")]
    pub restore: Vec<ImagePath>,

    #[command(flatten)]
    pub reading: ReadOptions,

    #[command(flatten)]
    pub selection: Selection,

    #[command(flatten)]
    pub inputs: Inputs,
}

/// The nodes that have one base.
struct BaseGroup<'a> {
    base: BaseSource,
    loaded: Loaded<'a>,
    /// Planned nodes borrow the base's facts until they are published, after the base is closed.
    facts: OnceCell<Facts>,
}

impl Update {
    /// The summary lists the bundles in the order in which to apply them.
    pub fn run(&self, clusters: &Clusters) -> Result<Outcome<Summary>> {
        let overlays = Overlays {
            selection: &self.selection,
            output: &self.output,
            extension: ".tar",
        };
        overlays.write_each(clusters, |cluster| self.write(cluster))
    }

    fn write(&self, cluster: &ClusterOverlays) -> Result<Published> {
        let report = cluster.report;
        let names = names_in_order(cluster)?;
        cluster.project.cluster.spec.check_secrets(&names)?;
        let outputs = cluster.outputs_of(&names);
        self.check_outputs(&outputs, report)?;
        let Some(first) = outputs.first() else {
            return Ok(Published::default());
        };
        let groups = self.load(cluster, &names)?;

        let drafts = Drafts::beside(first, self.force)?;
        let mut drafted = Vec::new();
        let mut planned = Duration::ZERO;
        for group in &groups {
            let (resolved, bundles) = self.bundles(group, report)?;
            planned = cluster.started.elapsed();
            let overlays = resolved.nodes.iter().zip(&bundles).map(|(node, bundle)| {
                overlay::draft(bundle, &cluster.output_of(node.name), &drafts, report)
            });
            let overlays = overlays.collect::<Result<_>>()?;
            resolved.check_sources_unchanged()?;
            drafted.push(Drafted {
                loaded: &group.loaded,
                resolved,
                overlays,
            });
        }
        let mut outputs = cluster.publish(&drafts, &drafted)?;
        report.notice("apply the bundles in this order, and update each control-plane node only after the previous one has succeeded. If the Kubernetes minor version changes, drain each node before its update and uncordon it afterwards");
        outputs.sort_by_cached_key(|output| names.iter().position(|name| *name == output.node));
        Ok(Published { outputs, planned })
    }

    fn load<'a>(
        &self,
        cluster: &'a ClusterOverlays,
        names: &[String],
    ) -> Result<Vec<BaseGroup<'a>>> {
        let project = &cluster.project;
        let report = cluster.report;
        let mut groups = Vec::new();
        for (base, names) in self
            .base
            .groups(project, names, cluster.selection.all, report)?
        {
            let loaded = Loaded::new(project, names, report)?
                .on_base(&base)?
                .for_update()?;
            loaded.plan(Sources::local(BaseFacts::Unknown))?;
            groups.push(BaseGroup {
                base,
                loaded: loaded.with_addons(CacheMode::Use)?,
                facts: OnceCell::new(),
            });
        }
        Ok(groups)
    }

    /// Returns the Plans for the nodes of one base, and a bundle for each.
    fn bundles<'a>(
        &self,
        BaseGroup {
            base,
            loaded,
            facts,
        }: &'a BaseGroup,
        report: &dyn Reporter,
    ) -> Result<(Resolved<'a>, Vec<Plan>)> {
        let base = disk::Base::examine(
            &base.file(loaded.project, CacheMode::Use, report)?,
            self.base.allow_backing_file,
            report,
        )?;
        let engine = self.reading.or(loaded.project.cluster.spec.engine);
        disk::read(&base, engine, report, |engine| {
            let found = engine.facts()?;
            let facts = facts.get_or_init(|| found);
            let issued = loaded.issue()?;
            engine.with_files(|fs| {
                // A running node has the packages that it was baked with.
                let packages = PackageSource::Locked(BaseFiles { fs, obstacle: None });
                let planned = loaded.plan(issued.sources(BaseFacts::Known(facts), packages))?;
                let resolved = loaded.seal(planned, issued, Some(fs))?;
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

    fn check_outputs(&self, outputs: &[PathBuf], report: &dyn Reporter) -> Result<()> {
        publish::unfinished::tell(outputs, report);
        for output in outputs {
            let extension = output.extension();
            if !extension.is_some_and(|extension| extension.eq_ignore_ascii_case("tar")) {
                let name = output.display();
                refuse!("{name}: a bundle is a tar archive; end its name in .tar");
            }
            publish::check_file(output, self.force)?;
        }
        Ok(())
    }
}

/// Returns the nodes in the order in which to update them. The control plane comes first, as no
/// kubelet may be newer than an API server.
fn names_in_order(cluster: &ClusterOverlays) -> Result<Vec<String>> {
    let project = &cluster.project;
    if !project.cluster.has_static_bootstrap() {
        let message = "kubeadm manages this cluster's nodes; use `kubeadm upgrade`, or replace them with new images";
        let spec = &project.cluster.spec;
        return Err(spec.fault(&["kubernetes", "bootstrap"], message));
    }
    let mut nodes = project.nodes(&cluster.selection.names(project)?, BaseFacts::Unknown)?;
    for node in nodes.extract_if(.., |node| !node.is_linux()) {
        let message =
            "a Windows node cannot be updated in place; drain it, and give it a new image";
        if !cluster.selection.all {
            return Err(node.fault(&["os"], message));
        }
        cluster
            .report
            .notice(&format!("{} is left out: {message}", node.name));
    }
    nodes.sort_by_key(|node| !node.spec.is_control_plane());
    Ok(nodes.iter().map(|node| node.name.to_owned()).collect())
}
