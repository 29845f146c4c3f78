//! Opens a base: to bake it, or only to look into it. Either way it is read in place.

use std::path::Path;

use anyhow::Result;
use indicatif::HumanBytes;
use nodebake_core::error::refuse;
use nodebake_core::facts::Facts;
use nodebake_core::plan::Plan;
use nodebake_core::platform::{EngineName, Os};
use nodebake_core::publish::Scratch;
use nodebake_core::report::{Reporter, Warning};

use super::Engine;
use super::base::Base;
use super::engine::Part;
use super::engines::Engines;
use super::working::{View, WorkingDisk};
use super::write::{OpenRequest, WorkingCopy};

/// The name of the read-only file in the working directory that lies below all layers.
pub const WORK_FILE: &str = "base";

pub struct OpenBase<'a> {
    pub facts: Facts,
    pub copy: WorkingCopy<'a>,
}

/// Starts an engine, and reads the base's facts.
pub fn open<'a>(
    base: &Base,
    request: &OpenRequest,
    report: &'a dyn Reporter,
) -> Result<OpenBase<'a>> {
    let name = base.path.display().to_string();
    let size = request.size;
    if size < base.size {
        refuse!(
            "--size is {}, but {name} already has {}, and a disk cannot shrink; give a larger size",
            HumanBytes(size),
            HumanBytes(base.size)
        );
    }
    let disk = WorkingDisk::new(base.open_as_work_file(
        &request.work_dir.join(WORK_FILE),
        size,
        report,
    )?);
    let mut engines = Engines::new(request.engine, disk, name, request.work_dir, report);
    engines.appliance_options = request.appliance;
    if request.engine != EngineName::Guestfs {
        report.stage("Reading the base");
    }
    engines.choose();
    let facts = engines.run(|engine| engine.facts())?;
    let is_linux = facts.os == Os::Linux;
    if is_linux && facts.init_system.is_none() {
        report.warn(Warning::new(
            &engines.name,
            "the base has neither systemd nor sysvinit, so the kubelet may not start",
            "use a base that has one of them",
        ));
    }
    let packages = (request.lists_packages && is_linux).then(|| facts.installed.clone());
    let copy = WorkingCopy::new(engines, facts.os, packages, size > base.size, request)?;
    Ok(OpenBase { facts, copy })
}

/// Returns the base's disk with no changes. Its working file is created in `work_dir`.
pub fn unchanged(base: &Base, work_dir: &Path, report: &dyn Reporter) -> Result<View> {
    Ok(
        WorkingDisk::new(base.open_as_work_file(&work_dir.join(WORK_FILE), base.size, report)?)
            .view(),
    )
}

/// Calls `work` with an engine that has the image open. `auto` uses the direct engine if that
/// engine can read the image.
pub fn read<T>(
    base: &Base,
    choice: EngineName,
    report: &dyn Reporter,
    work: impl FnOnce(&mut dyn Engine) -> Result<T>,
) -> Result<T> {
    let scratch = Scratch::for_disk_images()?;
    let mut work = Some(work);
    let start = |choice| engines(choice, base, scratch.path(), report);
    let mut engines = start(if choice == EngineName::Auto {
        EngineName::Direct
    } else {
        choice
    })?;
    if choice == EngineName::Auto && engines.run(|_| Ok(())).is_err() {
        engines = start(EngineName::Guestfs)?;
    }
    engines.run(|engine| {
        work.take()
            .ok_or_else(|| anyhow::anyhow!("the image was read twice"))?(engine)
    })
}

/// Writes `plan` into a layer over the image, and returns the resulting disk. The layer is kept in
/// `dir`.
pub fn amended(base: &Base, plan: &Plan, dir: &Path, report: &dyn Reporter) -> Result<View> {
    let mut engines = engines(EngineName::Auto, base, dir, report)?;
    engines.choose();
    engines.write(&Part {
        plan,
        actions: &plan.actions().collect::<Vec<_>>(),
        trim: false,
    })
}

fn engines<'a>(
    choice: EngineName,
    base: &Base,
    dir: &Path,
    report: &'a dyn Reporter,
) -> Result<Engines<'a>> {
    let disk = WorkingDisk::new(base.device(report.cancellation())?);
    Ok(Engines::new(
        choice,
        disk,
        base.path.display().to_string(),
        dir,
        report,
    ))
}
