//! Writes any number of disks over one base.
//!
//! The files that all nodes share go into layers over the base. Nodes with the same steps and large
//! files are of one kind, and what they share goes into the next layers. Each node's own files go
//! into the top layer.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use nodebake_core::error::refuse;
use nodebake_core::facts::go_programs;
use nodebake_core::facts::packages::Installed;
use nodebake_core::plan::{Action, Plan};
use nodebake_core::platform::{EngineName, Os};
use nodebake_core::rootfs::ReadFs;

use super::engine::Part;
use super::engines::Engines;
use super::guestfs::ApplianceOptions;
use super::prepared::{self, Prepared};
use super::working::View;
use super::{direct, sharing};

/// After a libguestfs bake that took longer, the direct engine is worth a mention.
const SLOW: Duration = Duration::from_secs(10);

/// The options for opening a base, which depend on what the bake will do with it.
pub struct OpenRequest<'a> {
    pub engine: EngineName,
    /// The size to which the disk grows.
    pub size: u64,
    /// Where the layers go.
    pub work_dir: &'a Path,
    /// Even a single node's own files must be a layer, as they are in a thin image.
    pub needs_layers: bool,
    pub lists_packages: bool,
    pub appliance: ApplianceOptions,
}

/// A base, with the engines that write over it.
pub struct WorkingCopy<'a> {
    engines: Engines<'a>,
    choice: EngineName,
    os: Os,
    /// The base's packages, or `None` if packages are not listed.
    packages: Option<Arc<Installed>>,
    /// Whether the disk is larger than the base, and its filesystem has yet to be grown.
    must_grow: bool,
    needs_layers: bool,
    /// The state that each disk starts from when several disks are written and they share no layer.
    start: Option<View>,
}

/// The node that a disk is for.
#[derive(Clone, Copy)]
pub struct Owner<'a> {
    pub node: &'a str,
    /// The node's cluster. It is given when shared layers must hold nothing of any one cluster.
    pub cluster: Option<&'a String>,
}

/// One node's disk. It stays as it is while the next is written.
pub struct WrittenDisk {
    /// The index of its Plan.
    pub node: usize,
    /// Disks of one kind differ only in their top layers.
    pub kind: usize,
    pub view: View,
    /// The number of layers that all disks share, and then the number that the disks of its kind
    /// share.
    pub shared_layers: [usize; 2],
    pub holds_secrets: bool,
    pub packages: Option<Arc<Installed>>,
}

/// The disk as it is once a Plan is written.
#[derive(Clone)]
struct Written {
    plan: Arc<Plan>,
    view: View,
    packages: Option<Arc<Installed>>,
}

/// A disk that is yet to be written.
#[derive(Clone, Copy)]
struct Disk<'a> {
    plan: &'a Plan,
    owner: Owner<'a>,
}

/// Disks that are being written over the layers that they share, one kind after another.
struct Fleet<'a> {
    copy: WorkingCopy<'a>,
    disks: Vec<Disk<'a>>,
    /// The indices of the disks of each kind.
    kinds: Vec<Vec<usize>>,
    cache: Option<Prepared<'a>>,
    /// What all disks share.
    for_all: Option<Written>,
    /// What the disks of the current kind share.
    for_kind: Option<Written>,
    /// How many disks have been asked for.
    begun: usize,
}

impl Fleet<'_> {
    /// Writes one node's disk. Before the first of a kind, it writes what that kind shares.
    fn write(&mut self, kind: usize, node: usize) -> Result<WrittenDisk> {
        self.begun += 1;
        let cache = self.cache.as_ref();
        let members = &self.kinds[kind];
        if members.first() == Some(&node) {
            let alike: Vec<_> = members.iter().map(|index| self.disks[*index]).collect();
            let stage = format!(
                "Writing the files for nodes like {}",
                self.disks[node].owner.node
            );
            self.for_kind = self
                .copy
                .share(self.for_all.as_ref(), &alike, cache, &stage)?;
        }
        let Disk { plan, owner } = self.disks[node];
        let name = match owner.cluster {
            Some(cluster) => format!("{cluster}/{}", owner.node),
            None => owner.node.to_owned(),
        };
        let stage = format!("Writing {name} ({} of {})", self.begun, self.disks.len());
        let written = self
            .copy
            .write_over(self.for_kind.as_ref(), plan, cache, &stage);
        let (view, packages) = written.with_context(|| format!("baking {name}"))?;
        if self.begun == self.disks.len() {
            self.copy.report_engine_choice(&self.disks);
        }
        let shared_layers = [self.for_all.as_ref(), self.for_kind.as_ref()]
            .map(|shared| shared.map_or(0, |shared| shared.view.layers().len()));
        Ok(WrittenDisk {
            node,
            kind,
            view,
            shared_layers,
            holds_secrets: plan.holds_secrets(),
            packages,
        })
    }
}

impl<'a> WorkingCopy<'a> {
    pub(super) fn new(
        engines: Engines<'a>,
        os: Os,
        packages: Option<Arc<Installed>>,
        must_grow: bool,
        request: &OpenRequest,
    ) -> Result<Self> {
        let mut copy = Self {
            engines,
            choice: request.engine,
            os,
            packages,
            must_grow,
            needs_layers: request.needs_layers,
            start: None,
        };
        // A running appliance must see the partitions change. Otherwise the cache may spare this work.
        if copy.engines.has_appliance() {
            copy.grow()?;
        }
        Ok(copy)
    }

    /// Calls `work` with the base's files, and returns its result.
    pub fn with_files<T>(&mut self, work: impl FnOnce(&dyn ReadFs) -> T) -> Result<T> {
        let mut work = Some(work);
        self.engines
            .run(|engine| engine.with_files(work.take().context("the base was read twice")?))
    }

    /// Returns the base's disk, without any layers.
    pub fn bare(&self) -> View {
        self.engines.disk.bottom()
    }

    /// Calls [`Self::write_each`] with each Plan and the owner at the same index.
    pub fn write(
        self,
        undo: Option<&Plan>,
        plans: &'a [Plan],
        owners: &'a [Owner],
        cache: Option<Prepared<'a>>,
    ) -> Result<Box<dyn Iterator<Item = Result<WrittenDisk>> + 'a>> {
        self.write_each(undo, plans.iter().zip(owners.iter().copied()), cache)
    }

    /// Checks every Plan, applies the one to `undo` an earlier bake, and then writes each disk when
    /// it is asked for.
    pub fn write_each(
        mut self,
        undo: Option<&Plan>,
        disks: impl Iterator<Item = (&'a Plan, Owner<'a>)>,
        cache: Option<Prepared<'a>>,
    ) -> Result<Box<dyn Iterator<Item = Result<WrittenDisk>> + 'a>> {
        let disks: Vec<_> = disks.map(|(plan, owner)| Disk { plan, owner }).collect();
        let cache = cache.filter(|_| undo.is_none());
        disks.iter().try_for_each(|disk| self.check(disk.plan))?;
        if let Some(plan) = undo {
            self.engines.report.stage("Undoing the earlier bake");
            self.engines.write(&Part {
                plan,
                actions: &plan.actions().collect::<Vec<_>>(),
                // On Linux the next write trims.
                trim: self.os == Os::Windows,
            })?;
        }
        if let [Disk { plan, .. }] = disks[..]
            && !self.needs_layers
        {
            let (view, packages) =
                self.write_over(None, plan, cache.as_ref(), "Writing the files")?;
            self.report_engine_choice(&disks);
            let disk = WrittenDisk {
                node: 0,
                kind: 0,
                view,
                shared_layers: [0; 2],
                holds_secrets: plan.holds_secrets(),
                packages,
            };
            return Ok(Box::new(std::iter::once(Ok(disk))));
        }
        let for_all = self.share(
            None,
            &disks,
            cache.as_ref(),
            "Writing the files that all nodes share",
        )?;
        let kinds = sharing::groups(disks.iter().map(|disk| disk.plan));
        let members = kinds.clone().into_iter().enumerate();
        let order =
            members.flat_map(|(kind, nodes)| nodes.into_iter().map(move |node| (kind, node)));
        let mut fleet = Fleet {
            copy: self,
            disks,
            kinds,
            cache,
            for_all,
            for_kind: None,
            begun: 0,
        };
        Ok(Box::new(
            order.map(move |(kind, node)| fleet.write(kind, node)),
        ))
    }

    fn check(&mut self, plan: &Plan) -> Result<()> {
        if self.os != plan.os {
            let name = &self.engines.name;
            let os = self.os;
            refuse!(
                "{name} holds {os}, but the node is {}; use another base",
                plan.os
            );
        }
        plan.check_claims()?;
        if self.choice == EngineName::Auto && !self.engines.has_appliance() {
            self.with_files(|fs| super::guestfs::check_guest_code(fs, plan))?
        } else {
            self.engines.run(|engine| engine.check(plan))
        }
    }

    fn grow(&mut self) -> Result<()> {
        if self.must_grow {
            self.engines.report.stage("Growing the disk");
            self.engines.run(|engine| engine.grow())?;
            self.must_grow = false;
        }
        Ok(())
    }

    /// Writes the rest of what all `disks` have in common, in a layer over `below`. Returns `None`
    /// if they share nothing at all.
    fn share(
        &mut self,
        below: Option<&Written>,
        disks: &[Disk],
        cache: Option<&Prepared>,
        stage: &str,
    ) -> Result<Option<Written>> {
        let plans: Vec<_> = disks.iter().map(|disk| disk.plan).collect();
        let clusters: BTreeSet<_> = disks.iter().map(|disk| disk.owner.cluster).collect();
        let mut plan = sharing::common(&plans).context("there are no nodes")?;
        // A configuration file is known not to be specific to a cluster only if two clusters have
        // the same file.
        if clusters.len() == 1 && !clusters.contains(&None) {
            plan.entries
                .retain(|entry| !sharing::may_be_of_cluster(&entry.action));
        }
        if below.map_or(plan.entries.is_empty(), |below| {
            sharing::rest(&plan, &below.plan).is_empty()
        }) {
            if below.is_none() && self.start.is_none() {
                // The disk is grown now, because the appliance may start later, and must not see
                // the partitions change.
                self.grow()?;
                self.start = Some(self.engines.view()?);
            }
            return Ok(below.cloned());
        }
        let (view, packages) = self.write_over(below, &plan, cache, stage)?;
        Ok(Some(Written {
            plan: plan.into(),
            view,
            packages,
        }))
    }

    /// Writes the part of `plan` that is not yet in `below`. Returns the disk, and its packages if
    /// they are listed.
    fn write_over(
        &mut self,
        below: Option<&Written>,
        plan: &Plan,
        cache: Option<&Prepared>,
        stage: &str,
    ) -> Result<(View, Option<Arc<Installed>>)> {
        let report = self.engines.report;
        report.cancellation().check()?;
        if let Some(view) = below.map(|below| &below.view).or(self.start.as_ref()) {
            self.engines.return_to(view)?;
        }
        let mut actions = below.map_or_else(
            || plan.actions().collect(),
            |below| sharing::rest(plan, &below.plan),
        );
        let runs_guest_code = actions.iter().any(|action| action.runs_guest_code());
        if below.is_none() {
            if self.prepare(plan, cache)? {
                actions.retain(|action| !prepared::is_part(action));
            }
            self.grow()?;
        }
        report.stage(stage);
        // Trimming takes longer than a node's few files do, so it is left out where they free nothing.
        let trim = runs_guest_code
            || below.is_none_or(|below| sharing::frees_data(plan, &actions, &below.plan));
        let view = self.engines.write(&Part {
            plan,
            actions: &actions,
            trim,
        })?;
        let mut packages = below
            .map_or(&self.packages, |below| &below.packages)
            .clone();
        if runs_guest_code && packages.is_some() {
            let installed = self.with_files(|fs| go_programs::installed_after(plan, fs))?;
            packages = Some(installed.into());
            self.engines.return_to(&view)?;
        }
        Ok((view, packages))
    }

    /// Runs the stages that come before any file, such as installing packages, or takes their
    /// result from the cache. Returns whether the Plan has such stages.
    fn prepare(&mut self, plan: &Plan, cache: Option<&Prepared>) -> Result<bool> {
        let stages = prepared::stages(plan);
        let report = self.engines.report;
        let keys = cache
            .map(|cache| cache.keys(plan, &stages, self.choice, report))
            .transpose()?
            .unwrap_or_default();
        let kept = keys
            .iter()
            .enumerate()
            .rev()
            .find_map(|(index, key)| Some((index, cache?.load(key, report)?)));
        let done = kept.as_ref().map_or(0, |(index, _)| index + 1);
        if let Some((_, layer)) = kept {
            report.stage("Taking the prepared base from the cache");
            let view = self.bare().with_top_layer(layer);
            self.engines.return_to(&view)?;
            self.must_grow = false;
        }
        for (index, stage) in stages.iter().enumerate().skip(done) {
            self.grow()?;
            let view = self.engines.write(&Part {
                plan: stage,
                actions: &stage.actions().collect::<Vec<_>>(),
                trim: true,
            })?;
            if let Some((cache, key)) = cache.zip(keys.get(index)) {
                cache.keep(key, &view, report)?;
            }
        }
        Ok(!stages.is_empty())
    }

    /// Reports that `auto` used the direct engine, or that `auto` would have been faster.
    fn report_engine_choice(&self, disks: &[Disk]) {
        let report = self.engines.report;
        let has_appliance = self.engines.has_appliance();
        let check_direct =
            || direct::open(self.engines.disk.window(), "", report)?.check(&Plan::new(Os::Linux));
        let has_scripts = disks
            .iter()
            .flat_map(|disk| disk.plan.actions())
            .any(|action| matches!(action, Action::Run { .. }));
        match self.choice {
            EngineName::Auto if !has_appliance => report.notice("the direct engine was used"),
            EngineName::Guestfs
                if self.engines.started.elapsed() > SLOW
                    && !has_scripts
                    && check_direct().is_ok() =>
            {
                report.notice("`engine: auto` in the spec, or --engine auto, would make the next bake many times faster");
            }
            _ => {}
        }
    }
}
