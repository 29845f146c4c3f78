//! A Linux base in the appliance.

use anyhow::{Result, bail};

use super::appliance::in_sysroot;
use super::files::Files;
use super::mounts::{self, Tree};
use super::{Appliance, Volume};
use crate::disk::engine::{Engine, Part};
use crate::facts::{self, Facts};
use crate::plan::Plan;
use crate::report::Reporter;
use crate::rootfs::{self, ReadFs};

pub struct Linux {
    appliance: Appliance,
    tree: Tree,
    volumes: Vec<Volume>,
    mounted: bool,
}

impl Linux {
    /// `tree` is mounted.
    pub fn new(appliance: Appliance, tree: Tree, volumes: Vec<Volume>) -> Self {
        Self {
            appliance,
            tree,
            volumes,
            mounted: true,
        }
    }

    /// Runs `work` with the tree mounted.
    fn mounted<T>(&mut self, work: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        let mounted = match std::mem::replace(&mut self.mounted, true) {
            true => Ok(()),
            false => self.tree.mount(&self.appliance),
        };
        mounted
            .and_then(|()| work(self))
            .map_err(|error| self.appliance.explain(error))
    }

    fn files(&self) -> Files<'_> {
        Files::new(&self.appliance, self.tree.mount_points.clone())
    }

    fn apply(&self, part: &Part, report: &dyn Reporter) -> Result<()> {
        let changes = rootfs::apply(&mut self.files(), part.plan, part.actions, report)?;
        for covered in &self.tree.covered {
            if let Some(new) = changes
                .creations
                .iter()
                .rfind(|it| it.path.starts_with(covered) && it.path != *covered)
            {
                report.warn(&format!(
                    "{} will be hidden at boot, as the base's fstab mounts something on {} that is not on this disk",
                    new.path.display(),
                    covered.display()
                ));
            }
        }
        Ok(())
    }

    /// Blocks count as free only once the journal says so. Not every filesystem can be trimmed.
    fn trim(&self) -> Result<()> {
        let trims = self
            .tree
            .mount_points
            .iter()
            .map(|it| format!("fstrim {}; ", in_sysroot(it)));
        self.appliance
            .sh(&format!("sync; {}true", trims.collect::<String>()))
            .map(drop)
    }
}

impl Engine for Linux {
    fn read(&mut self, work: &mut dyn FnMut(&dyn ReadFs) -> Result<()>) -> Result<()> {
        self.mounted(|linux| work(&linux.files()))
    }

    fn facts(&mut self) -> Result<Facts> {
        self.mounted(|linux| facts::linux::read(&linux.files()))
    }

    fn check(&mut self, plan: &Plan) -> Result<()> {
        if plan.actions().any(|action| action.runs_guest_code()) {
            bail!("this build cannot install packages or run scripts");
        }
        Ok(())
    }

    fn grow(&mut self) -> Result<()> {
        bail!("this build cannot grow a disk")
    }

    fn write(&mut self, part: &Part, report: &dyn Reporter) -> Result<()> {
        self.mounted(|linux| {
            linux.apply(part, report)?;
            if part.trim {
                linux.trim()?;
            }
            mounts::unmount(&linux.appliance)
        })?;
        self.mounted = false;
        Ok(())
    }
}
