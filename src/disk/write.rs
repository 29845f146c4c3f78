//! Writes any number of disks with one engine.
//!
//! What all nodes share goes into the working file, what a kind of node shares into a layer over
//! it, and each node's own part into a layer over that. A single node needs no layer.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::engine::{Engine, Part};
use super::working::{View, WorkingDisk};
use super::{direct, sharing};
use crate::error::refuse;
use crate::facts::packages::Installed;
use crate::plan::Plan;
use crate::platform::Os;
use crate::report::Reporter;
use crate::rootfs::ReadFs;

/// After a libguestfs bake that took longer, the direct engine is worth a mention.
const SLOW: Duration = Duration::from_secs(10);

/// A copy of a base, with the engine that writes it.
pub struct WorkingCopy {
    pub(super) engine: Box<dyn Engine>,
    pub(super) disk: Arc<WorkingDisk>,
    /// What messages call the base.
    pub(super) name: String,
    pub(super) os: Os,
    /// Those of the base, or `None` if packages are not listed.
    pub(super) packages: Option<Arc<Installed>>,
    pub(super) layers_dir: PathBuf,
    pub(super) needs_layers: bool,
    pub(super) appliance_started: Option<Instant>,
}

/// One node's disk. It stays as it is while the next is written.
pub struct WrittenDisk {
    /// The index of its Plan.
    pub node: usize,
    /// Disks of one kind differ only in their top layers.
    pub kind: usize,
    pub view: View,
    pub holds_secrets: bool,
    pub packages: Option<Arc<Installed>>,
}

/// The disk as it is once a Plan is written.
#[derive(Clone)]
struct Written {
    plan: Plan,
    view: View,
    packages: Option<Arc<Installed>>,
}

impl Written {
    fn into_disk(self, node: usize, kind: usize) -> WrittenDisk {
        let Self {
            plan,
            view,
            packages,
        } = self;
        WrittenDisk {
            node,
            kind,
            view,
            holds_secrets: plan.holds_secrets(),
            packages,
        }
    }
}

impl WorkingCopy {
    /// What `work` makes of the base's files.
    pub fn with_files<T>(&mut self, work: impl FnOnce(&dyn ReadFs) -> T) -> Result<T> {
        self.engine.with_files(work)
    }

    /// Checks every Plan, applies the one to `undo` an earlier bake, and then writes each disk when
    /// it is asked for. `names` are the nodes'.
    pub fn write<'a>(
        mut self,
        undo: Option<&Plan>,
        plans: &'a [Plan],
        names: &'a [String],
        report: &'a dyn Reporter,
    ) -> Result<Box<dyn Iterator<Item = Result<WrittenDisk>> + 'a>> {
        let checked = plans.iter().try_for_each(|plan| self.check(plan));
        report.cancellation().check().and(checked)?;
        if let Some(plan) = undo {
            report.stage("Taking back the earlier bake");
            // On Linux the next write trims.
            let (actions, trim) = (&Vec::from_iter(plan.actions()), self.os == Os::Windows);
            let undone = self.engine.write(
                &Part {
                    plan,
                    actions,
                    trim,
                },
                report,
            );
            report.cancellation().check().and(undone)?;
        }
        if let ([plan], false) = (plans, self.needs_layers) {
            report.stage("Writing the files");
            let written = self.write_over(None, plan.clone(), report)?;
            self.suggest_direct(plans, report);
            return Ok(Box::new(std::iter::once(Ok(written.into_disk(0, 0)))));
        }
        let common = |plans: Vec<&Plan>| sharing::common(&plans).context("there are no nodes");
        report.stage("Writing what the nodes share");
        let for_all = self.write_over(None, common(plans.iter().collect())?, report)?;
        let kinds = sharing::groups(plans);
        let members = kinds.clone().into_iter().enumerate();
        let order = members.flat_map(|(kind, nodes)| nodes.into_iter().map(move |it| (kind, it)));
        let mut for_kind = for_all.clone();
        Ok(Box::new((1..).zip(order).map(
            move |(done, (kind, node))| {
                if kinds[kind].first() == Some(&node) {
                    let plan = common(kinds[kind].iter().map(|it| &plans[*it]).collect())?;
                    for_kind = for_all.clone();
                    if !sharing::rest(&plan, &for_all.plan).is_empty() {
                        report.stage("Writing what nodes of one kind share");
                        for_kind = self.write_over(Some(&for_all), plan, report)?;
                    }
                }
                let name = names.get(node).context("a plan has no node")?;
                report.stage(&format!("Writing {name} ({done} of {})", plans.len()));
                let written = self.write_over(Some(&for_kind), plans[node].clone(), report);
                let written = written.with_context(|| format!("baking {name}"))?;
                if done == plans.len() {
                    self.suggest_direct(plans, report);
                }
                Ok(written.into_disk(node, kind))
            },
        )))
    }

    fn check(&mut self, plan: &Plan) -> Result<()> {
        if self.os != plan.os {
            let (name, os) = (&self.name, self.os);
            refuse!(
                "{name} holds {os}, but the node is {}; use another base",
                plan.os
            );
        }
        plan.check_claims()?;
        self.engine.check(plan)
    }

    /// Writes what `below` lacks of `plan` into a new layer, or all of it into the working file.
    fn write_over(
        &mut self,
        below: Option<&Written>,
        plan: Plan,
        report: &dyn Reporter,
    ) -> Result<Written> {
        report.cancellation().check()?;
        let (mut actions, mut packages) = (Vec::from_iter(plan.actions()), self.packages.clone());
        if let Some(below) = below {
            self.disk.return_to(&below.view);
            self.disk.begin_layer(&self.layers_dir)?;
            (actions, packages) = (sharing::rest(&plan, &below.plan), below.packages.clone());
        }
        let runs_guest_code = actions.iter().any(|action| action.runs_guest_code());
        // Trimming takes longer than a node's few files do, and they free next to nothing.
        let trim = below.is_none() || runs_guest_code || actions.iter().any(|it| it.removes());
        let mut part = Part {
            plan: &plan,
            actions: &actions,
            trim,
        };
        let written = self.engine.write(&part, report);
        // A cancellation makes the engine fail, in words that say less.
        report.cancellation().check().and(written)?;
        if runs_guest_code && packages.is_some() {
            packages = Some(self.with_files(Installed::read)?.into());
            // Only a write leaves the filesystems closed.
            (part.actions, part.trim) = (&[], false);
            self.engine.write(&part, report)?;
        }
        let view = self.disk.view();
        Ok(Written {
            plan,
            view,
            packages,
        })
    }

    fn suggest_direct(&self, plans: &[Plan], report: &dyn Reporter) {
        let was_slow = self.appliance_started.is_some_and(|it| it.elapsed() > SLOW);
        if was_slow && direct::check_would_do(self.disk.window(), plans).is_ok() {
            report.notice("--engine direct can do this bake too, many times faster");
        }
    }
}
