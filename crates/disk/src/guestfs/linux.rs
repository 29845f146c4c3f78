//! A Linux base in the appliance.

use std::cell::RefCell;
use std::path::PathBuf;

use anyhow::Result;
use nodebake_core::facts::{self, Facts};
use nodebake_core::plan::{Action, Plan};
use nodebake_core::report::Reporter;
use nodebake_core::rootfs::{self, Changes, ReadFs, fstab};

use super::appliance::in_sysroot;
use super::disguise::Disguise;
use super::files::Files;
use super::guest::{self, Guest};
use super::mounts::{self, Mounts};
use super::output::SecretLines;
use super::script_changes::Watch;
use super::selinux::{self, Labeller, Policy};
use super::{Appliance, Volume, emulator, grow, package_scripts};
use crate::engine::{Engine, Part};

pub struct Linux {
    appliance: Appliance,
    mounts: Mounts,
    volumes: Vec<Volume>,
    is_mounted: bool,
    labeller: RefCell<Labeller>,
}

impl Linux {
    /// The filesystems of `mounts` must be mounted already.
    pub fn new(appliance: Appliance, mounts: Mounts, volumes: Vec<Volume>) -> Self {
        Self {
            appliance,
            mounts,
            volumes,
            is_mounted: true,
            labeller: RefCell::default(),
        }
    }

    /// Runs `work` with the filesystems mounted.
    fn with_mounted<T>(&mut self, work: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        let mounted = if self.is_mounted {
            Ok(())
        } else {
            self.is_mounted = true;
            self.mounts.mount(&self.appliance)
        };
        mounted
            .and_then(|()| work(self))
            .map_err(|error| self.appliance.explain(error))
    }

    fn files(&self) -> Files<'_> {
        Files::new(&self.appliance, self.mounts.mount_points.clone())
    }

    fn write_labelled(&self, part: &Part, report: &dyn Reporter) -> Result<()> {
        let before = Policy::find(&self.files())?;
        let changes = if part.actions.iter().any(|action| action.runs_guest_code()) {
            let variable = emulator::provide(&self.appliance, &self.files(), report)?;
            let disguise = Disguise::put_on(&self.appliance, &self.files(), variable)?;
            self.write_with_guest_code(part, report)?;
            disguise.take_off(&self.files(), report)?;
            None
        } else {
            Some(self.apply(part.plan, part.actions, report)?)
        };
        let Some(policy) = Policy::find(&self.files())? else {
            return Ok(());
        };
        // A package that brings rules of its own may change the labels of files that were there.
        let is_new = before.as_ref() != Some(&policy);
        let items = match changes {
            Some(changes) if !is_new => selinux::written(&changes),
            _ => selinux::search(&self.appliance, &self.mounts.mount_points, is_new)?,
        };
        self.labeller
            .borrow_mut()
            .label(&self.appliance, &self.files(), &policy, &items, report)
    }

    /// Writes a part that installs packages or runs scripts. Accounts come first, before a package
    /// can take their IDs. Removals and edits are repeated at the end.
    fn write_with_guest_code(&self, part: &Part, report: &dyn Reporter) -> Result<()> {
        let apply = |wanted: fn(&Action) -> bool| {
            let actions: Vec<_> = part
                .actions
                .iter()
                .copied()
                .filter(|action| wanted(action))
                .collect();
            self.apply(part.plan, &actions, report)
        };
        let guest = Guest {
            appliance: &self.appliance,
            mount_points: &self.mounts.mount_points,
            secrets: SecretLines::of(part.plan),
            report,
        };
        let packages = part
            .actions
            .iter()
            .filter(|action| matches!(action, Action::Packages(_)));
        let packages: Vec<_> = packages
            .flat_map(|action| action.host_files())
            .cloned()
            .collect();
        selinux::start_clock(&self.appliance)?;
        if let Some(script) = package_scripts::removal(part.actions) {
            report.stage("Removing packages");
            guest.run("removing the packages", &script)?;
        }
        if !packages.is_empty() {
            report.stage("Installing the packages");
            // Installing takes minutes, so a root that cannot hold the rest is refused first.
            rootfs::check_space(&self.files(), &Changes::default(), &part.plan.headroom)?;
            apply(|action| matches!(action, Action::Account(_)))?;
            guest.install(&packages)?;
        }
        for action in part.actions {
            if let Action::Prepare {
                name,
                script,
                inputs,
            } = action
            {
                report.stage(name);
                guest.prepare(name, script, inputs)?;
            }
        }
        // A script may still need the build user.
        apply(|action| !matches!(action, Action::RemoveAccount(_)))?;
        let watch = run_scripts(&guest, part.actions)?;
        apply(|action| action.removes() || matches!(action, Action::Edit { .. }))?;
        watch.map_or(Ok(()), |watch| watch.finish(report))
    }

    fn apply(&self, plan: &Plan, actions: &[&Action], report: &dyn Reporter) -> Result<Changes> {
        let changes = rootfs::apply(&mut self.files(), plan, actions, report)?;
        fstab::warn_of_hidden(&changes, &self.mounts.covered, report);
        Ok(changes)
    }

    /// Discards the free blocks. The sync comes first, because blocks are free only once the
    /// journal is committed. Failures are ignored, because not every filesystem can be trimmed.
    fn trim(&self) -> Result<()> {
        let trims = self
            .mounts
            .mount_points
            .iter()
            .map(|point| format!("fstrim {}; ", in_sysroot(point)));
        self.appliance
            .sh(&format!("sync; {}true", trims.collect::<String>()))
            .map(drop)
    }
}

/// Runs the scripts among `actions`. Returns what is needed to tell which recorded files they changed.
fn run_scripts<'a>(guest: &Guest<'a>, actions: &[&Action]) -> Result<Option<Watch<'a>>> {
    let mut watch = None;
    for action in actions {
        if let Action::Run { name, script } = action {
            guest.report.stage(&format!("Running {name}"));
            if watch.is_none() {
                watch = Watch::start(guest.appliance)?;
            }
            guest.run_script(name, script)?;
        }
    }
    Ok(watch)
}

impl Engine for Linux {
    fn read(&mut self, work: &mut dyn FnMut(&dyn ReadFs) -> Result<()>) -> Result<()> {
        self.with_mounted(|linux| work(&linux.files()))
    }

    fn facts(&mut self) -> Result<Facts> {
        self.with_mounted(|linux| facts::linux::read(&linux.files()))
    }

    fn check(&mut self, plan: &Plan) -> Result<()> {
        if plan.actions().any(Action::runs_guest_code) {
            self.with_mounted(|linux| guest::check(&linux.files(), plan))
        } else {
            Ok(())
        }
    }

    fn absent_mounts(&self) -> Vec<PathBuf> {
        self.mounts.covered.clone()
    }

    fn grow(&mut self) -> Result<()> {
        self.with_mounted(|linux| grow::root(&linux.appliance, &linux.mounts.root, &linux.volumes))
    }

    fn write(&mut self, part: &Part, report: &dyn Reporter) -> Result<()> {
        self.with_mounted(|linux| {
            linux.write_labelled(part, report)?;
            if part.trim { linux.trim() } else { Ok(()) }
        })?;
        self.close()
    }

    fn close(&mut self) -> Result<()> {
        if std::mem::take(&mut self.is_mounted) {
            mounts::unmount(&self.appliance).map_err(|error| self.appliance.explain(error))
        } else {
            Ok(())
        }
    }
}
