//! Writes Plans into disk images.
//!
//! The base is copied to a raw working [`Image`], an [`Engine`] writes into that, and the result is
//! saved in the output's format.

mod base;
mod direct;
mod doctor;
mod engine;
mod fleet;
mod format;
mod fstab;
mod guestfs;
mod image;
mod options;
mod outputs;
mod qemu_img;
mod sharing;
mod sys;
#[cfg(test)]
mod tests;
pub mod windows;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use indicatif::HumanBytes;

use base::Base;
pub use doctor::run as doctor;
pub use engine::Engine;
pub use format::Format;
use image::Image;
pub use options::{EngineName, Options};
use outputs::Outputs;
pub use outputs::check_output;

use crate::error::refuse;
use crate::facts::Facts;
use crate::plan::{HostFile, Plan};
use crate::platform::Os;
use crate::publish::{self, Scratch};
use crate::report::Reporter;
use crate::rootfs::ReadFs;

/// After a libguestfs bake that took longer, the direct engine is worth a mention.
const SLOW: Duration = Duration::from_secs(10);

pub struct Request<'a> {
    pub base: &'a Path,
    /// One for each Plan, in the same order.
    pub outputs: &'a [PathBuf],
    pub force: bool,
    /// The host files that the Plans are expected to name. They are read ahead.
    pub payload: &'a [HostFile],
    pub options: &'a Options,
    pub observer: Option<&'a Observer<'a>>,
    /// Called when every image is ready, and none is in place yet.
    pub before_publishing: &'a (dyn Fn() -> Result<()> + Sync),
}

/// Is shown the files of the Linux outputs with these indices: first those of the base, and again
/// after each write in which packages or scripts ran.
pub type Observer<'a> = dyn Fn(&[usize], &dyn ReadFs) -> Result<()> + Sync + 'a;

#[derive(Debug)]
pub struct Baked {
    pub facts: Facts,
    /// One for each output, in the same order.
    pub plans: Vec<Plan>,
    /// The images that thin outputs lie over.
    pub shared: Vec<PathBuf>,
}

/// Writes every output or none. `plans` is called once, when the base has passed every check.
pub fn bake(
    request: &Request,
    report: &dyn Reporter,
    plans: &dyn Fn(&Facts) -> Result<Vec<Plan>>,
) -> Result<Baked> {
    let started = Instant::now();
    let options = request.options;
    let base = Base::open(
        request.base,
        options.allow_backing_file,
        report.cancellation(),
    )?;
    let name = base.path.display().to_string();
    let size = options.size.map_or(base.size, |size| size.0);
    if size < base.size {
        refuse!(
            "--size is {}, but {name} already has {}, and a disk cannot shrink; give a larger size",
            HumanBytes(size),
            HumanBytes(base.size)
        );
    }
    let outputs = Outputs::prepare(request, &base, size)?;
    let work = outputs.work_file();
    let ahead = || {
        read_ahead(request.payload);
        outputs.start_sync();
    };
    let baked = with_copy(&base, &work, size, report, ahead, |image| {
        let mut engine = engine::open(options.engine, image, &name, report)?;
        let facts = engine.facts()?;
        if size > base.size {
            report.stage("Growing the disk");
            engine.grow()?;
        }
        let plans = plans(&facts)?;
        ensure!(
            plans.len() == request.outputs.len(),
            "each output needs one plan"
        );
        for plan in &plans {
            if let Some(os) = facts.os.filter(|os| *os != plan.os) {
                refuse!(
                    "{name} holds {os}, but the node is {}; use another base",
                    plan.os
                );
            }
            plan.check_claims()?;
            engine.check(plan)?;
        }
        let observer = request.observer.filter(|_| facts.os == Some(Os::Linux));
        let shared = fleet::write(engine, image, &plans, &outputs, observer, report)?;
        let was_slow = options.engine == EngineName::Guestfs && started.elapsed() > SLOW;
        if was_slow && direct::would_do(image, &plans) {
            report.notice("--engine direct can do this bake too, many times faster");
        }
        Ok(Baked {
            facts,
            plans,
            shared,
        })
    })?;
    outputs.publish(&baked.plans, &baked.shared, report)?;
    Ok(baked)
}

/// Lets `work` look into a disk image, which is never written, with the direct engine if it can.
pub fn read<T>(
    path: &Path,
    allow_backing_file: bool,
    report: &dyn Reporter,
    work: impl FnOnce(&mut dyn Engine) -> Result<T>,
) -> Result<T> {
    let base = Base::open(path, allow_backing_file, report.cancellation())?;
    let name = path.display().to_string();
    let scratch = Scratch::roomy()?;
    let look = |image: &Arc<Image>| {
        // Mounting writes to a filesystem, if only to replay its journal.
        image.begin_layer(scratch.path())?;
        let mut engine = engine::open(EngineName::Direct, image, &name, report)
            .or_else(|_| engine::open(EngineName::Guestfs, image, &name, report))?;
        work(engine.as_mut())
    };
    if base.format != Format::Raw {
        let raw = scratch.path().join("disk.raw");
        return with_copy(&base, &raw, base.size, report, || {}, look);
    }
    let image = Image::new(base.file, base.size);
    image.set_filled(true);
    look(&Arc::new(image))
}

/// Runs `work` on a raw copy of the base at `path`, while that copy is made and `then` runs.
fn with_copy<T>(
    base: &Base,
    path: &Path,
    size: u64,
    report: &dyn Reporter,
    then: impl FnOnce() + Send,
    work: impl FnOnce(&Arc<Image>) -> Result<T>,
) -> Result<T> {
    let file =
        publish::create(path, false).with_context(|| format!("making {}", path.display()))?;
    let image = Arc::new(Image::new(file.try_clone()?, size));
    let mut copied = Ok(());
    let worked = std::thread::scope(|scope| {
        scope.spawn(|| {
            copied = base.copy_to(&file, path, size, report.cancellation());
            image.set_filled(copied.is_ok());
            if copied.is_ok() {
                then();
            }
        });
        work(&image)
    });
    // Either of these makes `work` fail, in words that say less.
    report.cancellation().check()?;
    copied?;
    worked
}

fn read_ahead(files: &[HostFile]) {
    for file in files.iter().filter_map(|file| file.open().ok()) {
        let _ = rustix::fs::fadvise(file, 0, None, rustix::fs::Advice::WillNeed);
    }
}
