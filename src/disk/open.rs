//! Starts an engine on a base: on a copy of it to bake, or on the base itself to look into it.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result};
use indicatif::HumanBytes;

use super::base::Base;
use super::device::RawFile;
use super::options::{DiskOptions, EngineName};
use super::working::{View, WorkingDisk};
use super::write::WorkingCopy;
use super::{Engine, direct, guestfs, sys};
use crate::error::refuse;
use crate::facts::Facts;
use crate::platform::Os;
use crate::publish::{self, Scratch};
use crate::report::Reporter;
use crate::report::Warning;

/// The raw copy of the base, in [`Purpose::work_dir`].
pub const WORK_FILE: &str = "work.raw";

/// What the later stages will want of an open base.
pub struct Purpose<'a> {
    /// Where the copy and its layers go.
    pub work_dir: &'a Path,
    /// The copy itself will be an output, and so is worth syncing early.
    pub keeps_copy: bool,
    /// Even a single node's own files must be a layer, as they are in a thin image.
    pub needs_layers: bool,
    pub lists_packages: bool,
}

pub struct OpenBase {
    pub facts: Facts,
    pub copy: WorkingCopy,
}

/// Copies the base while the engine starts, reads its facts, and grows it.
pub fn open(
    base: &Base,
    options: &DiskOptions,
    purpose: &Purpose,
    report: &dyn Reporter,
) -> Result<OpenBase> {
    let (started, name) = (Instant::now(), base.path.display().to_string());
    let size = options.size.map_or(base.size, |size| size.0);
    if size < base.size {
        refuse!(
            "--size is {}, but {name} already has {}, and a disk cannot shrink; give a larger size",
            HumanBytes(size),
            HumanBytes(base.size)
        );
    }
    let path = purpose.work_dir.join(WORK_FILE);
    let file =
        publish::create(&path, false).with_context(|| format!("making {}", path.display()))?;
    let raw = Arc::new(RawFile { file, size });
    let disk = Arc::new(WorkingDisk::being_filled(raw.clone()));
    let mut copied = Ok(());
    let opened = std::thread::scope(|scope| {
        scope.spawn(|| {
            copied = base.copy_to(&raw.file, &path, size, report.cancellation());
            disk.set_filled(copied.is_ok());
            if purpose.keeps_copy && copied.is_ok() {
                let raw = Arc::clone(&raw);
                std::thread::spawn(move || sys::start_writeback(&raw.file));
            }
        });
        let mut engine = start(options.engine, &disk, &name, report)?;
        let facts = engine.facts()?;
        if size > base.size {
            report.stage("Growing the disk");
            engine.grow()?;
        }
        anyhow::Ok((engine, facts))
    });
    // Either of these makes the engine fail, in words that say less.
    report.cancellation().check()?;
    copied?;
    let (engine, facts) = opened?;
    let is_linux = facts.os == Os::Linux;
    if is_linux && facts.init_system.is_none() {
        report.warn(Warning::new(
            &name,
            "it has neither systemd nor sysvinit, so it may not start the kubelet",
            "use a base that has one of them",
        ));
    }
    let copy = WorkingCopy {
        engine,
        disk,
        name,
        os: facts.os,
        packages: (purpose.lists_packages && is_linux).then(|| facts.installed.clone()),
        layers_dir: purpose.work_dir.to_owned(),
        needs_layers: purpose.needs_layers,
        appliance_started: (options.engine == EngineName::Guestfs).then_some(started),
    };
    Ok(OpenBase { facts, copy })
}

/// The base's own disk, with a working file in `work_dir` that must not be written or moved.
pub fn unchanged(base: &Base, work_dir: &Path, report: &dyn Reporter) -> Result<View> {
    let (path, size) = (work_dir.join(WORK_FILE), base.size);
    match base.raw_file() {
        Some(raw) => std::os::unix::fs::symlink(std::path::absolute(raw)?, &path)?,
        None => {
            report.stage("Reading the image");
            let file = publish::create(&path, false)?;
            base.copy_to(&file, &path, size, report.cancellation())?;
        }
    }
    let file = std::fs::File::open(path)?;
    Ok(WorkingDisk::new(Arc::new(RawFile { file, size })).view())
}

/// Lets `work` look into a disk image, which is never written, with the direct engine if it can.
pub fn read<T>(
    base: &Base,
    report: &dyn Reporter,
    work: impl FnOnce(&mut dyn Engine) -> Result<T>,
) -> Result<T> {
    let name = base.path.display().to_string();
    let disk = Arc::new(WorkingDisk::new(base.device(report.cancellation())?));
    let scratch = Scratch::roomy()?;
    // Mounting writes to a filesystem, if only to replay its journal.
    disk.begin_layer(scratch.path())?;
    let result = start(EngineName::Direct, &disk, &name, report)
        .or_else(|_| start(EngineName::Guestfs, &disk, &name, report))
        .and_then(|mut engine| work(engine.as_mut()));
    report.cancellation().check().and(result)
}

/// Finds the operating system on `disk`. Messages call the disk by `name`.
fn start(
    engine: EngineName,
    disk: &Arc<WorkingDisk>,
    name: &str,
    report: &dyn Reporter,
) -> Result<Box<dyn Engine>> {
    match engine {
        EngineName::Guestfs => guestfs::open(disk, name, report),
        EngineName::Direct => direct::open(disk.window(), name, report),
    }
}
