//! Runs each operation with the chosen engine. `auto` uses the fastest engine that can do the
//! operation.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use nodebake_core::facts::Facts;
use nodebake_core::plan::Plan;
use nodebake_core::platform::{EngineName, Os};
use nodebake_core::report::Reporter;

use super::engine::{Engine, Part};
use super::guestfs::ApplianceOptions;
use super::working::{View, WorkingDisk};
use super::{direct, guestfs};

pub struct Engines<'a> {
    choice: EngineName,
    pub disk: Arc<WorkingDisk>,
    /// The disk's name in messages.
    pub name: String,
    /// Where layers are kept.
    dir: PathBuf,
    /// The guestfs engine, once it has started. It is kept because it takes seconds to start,
    /// whereas the direct engine is opened for each operation.
    appliance: Option<Box<dyn Engine>>,
    pub appliance_options: ApplianceOptions,
    /// Whether the appliance has the filesystems mounted, in which case the top layer is not yet
    /// consistent.
    is_mounted: bool,
    pub started: Instant,
    pub report: &'a dyn Reporter,
}

impl<'a> Engines<'a> {
    pub fn new(
        choice: EngineName,
        disk: WorkingDisk,
        name: String,
        dir: &Path,
        report: &'a dyn Reporter,
    ) -> Self {
        Self {
            choice,
            disk: disk.into(),
            name,
            dir: dir.to_owned(),
            appliance: None,
            appliance_options: ApplianceOptions::default(),
            is_mounted: false,
            started: Instant::now(),
            report,
        }
    }

    pub fn has_appliance(&self) -> bool {
        self.appliance.is_some()
    }

    /// With `auto`, switches to the guestfs engine if the direct engine cannot write the base.
    pub fn choose(&mut self) {
        if self.choice != EngineName::Auto {
            return;
        }
        let can_write = self.directly(|engine| engine.check(&Plan::new(Os::Linux)));
        if let Err(error) = can_write {
            self.tell_why_not_direct(&error);
            self.choice = EngineName::Guestfs;
        }
    }

    /// Calls `work` with an engine. Its writes go into a new layer, or into the current layer while
    /// the appliance has the disk mounted.
    pub fn run<T>(&mut self, mut work: impl FnMut(&mut dyn Engine) -> Result<T>) -> Result<T> {
        let result = match self.choice {
            EngineName::Direct => self.directly(work),
            EngineName::Auto if !self.is_mounted => match self.directly(&mut work) {
                Err(error) if direct::needs_guestfs(&error) => {
                    if !self.has_appliance() {
                        self.tell_why_not_direct(&error);
                    }
                    self.in_appliance(work)
                }
                result => result,
            },
            _ => self.in_appliance(work),
        };
        // A cancellation makes an engine fail with a less helpful message, so the cancellation is
        // reported instead.
        self.report.cancellation().check().and(result)
    }

    pub fn write(&mut self, part: &Part) -> Result<View> {
        let report = self.report;
        self.run(|engine| engine.write(part, report))?;
        self.is_mounted = false;
        Ok(self.disk.view())
    }

    /// Closes the filesystems, and returns a snapshot of the disk.
    pub fn view(&mut self) -> Result<View> {
        if self.is_mounted
            && let Some(appliance) = &mut self.appliance
        {
            appliance.close()?;
        }
        self.is_mounted = false;
        Ok(self.disk.view())
    }

    pub fn return_to(&mut self, view: &View) -> Result<()> {
        // Taking a view closes the filesystems.
        self.view()?;
        self.disk.return_to(view);
        Ok(())
    }

    /// Calls `work` with the direct engine, and discards its writes if it fails.
    fn directly<T>(&mut self, work: impl FnOnce(&mut dyn Engine) -> Result<T>) -> Result<T> {
        let before = self.disk.view();
        self.disk.begin_layer(&self.dir)?;
        let engine = direct::open(self.disk.window(), &self.name, self.report);
        engine
            .and_then(|mut engine| work(engine.as_mut()))
            .inspect_err(|_| self.disk.return_to(&before))
    }

    fn in_appliance<T>(&mut self, work: impl FnOnce(&mut dyn Engine) -> Result<T>) -> Result<T> {
        // Mounting writes to a filesystem, if only to replay its journal.
        if !self.is_mounted {
            self.is_mounted = true;
            self.disk.begin_layer(&self.dir)?;
        }
        let appliance = match self.appliance.take() {
            Some(running) => running,
            None => guestfs::open(&self.disk, &self.name, self.appliance_options, self.report)?,
        };
        work(self.appliance.insert(appliance).as_mut())
    }

    /// Reports why the direct engine is not used. The error's remedy, after the semicolon, is left
    /// out.
    fn tell_why_not_direct(&self, error: &anyhow::Error) {
        let message = format!("{error:#}");
        let cause = message
            .split_once(';')
            .map_or(&*message, |(cause, _)| cause);
        self.report.notice(&format!("libguestfs is used: {cause}"));
    }
}

/// Why `engine` cannot install packages in this base, with the remedy, or `None` if it can.
pub fn obstacle_to_packages(engine: EngineName, base: &Facts) -> Option<&'static str> {
    if engine == EngineName::Direct {
        return Some("the direct engine cannot install packages; use --engine guestfs");
    }
    let emulator = guestfs::emulator::Emulator::needed_for(base.arch)?;
    emulator.find().is_err().then_some(emulator.absence)
}
