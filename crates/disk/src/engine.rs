//! The interface of an engine, which reads and writes the filesystems on a disk.

use std::path::PathBuf;

use anyhow::{Context, Result};
use nodebake_core::facts::Facts;
use nodebake_core::plan::{Action, Plan};
use nodebake_core::report::Reporter;
use nodebake_core::rootfs::{Finding, ReadFs};

pub trait Engine {
    /// Calls `work` once, with the image's files.
    fn read(&mut self, work: &mut dyn FnMut(&dyn ReadFs) -> Result<()>) -> Result<()>;

    fn facts(&mut self) -> Result<Facts>;

    /// Refuses a Plan that this engine cannot write into this base. It is called before any write.
    fn check(&mut self, plan: &Plan) -> Result<()>;

    /// Grows the root filesystem, and what holds it, to the end of the disk.
    fn grow(&mut self) -> Result<()>;

    /// Writes `part`. On return the disk holds all of it, with its filesystems cleanly closed. The
    /// engine must cache none of the disk's content, as the bake may then take the disk back to an
    /// earlier state for the next node.
    fn write(&mut self, part: &Part, report: &dyn Reporter) -> Result<()>;

    /// Closes the filesystems cleanly after they were only read or grown. A write closes them
    /// itself.
    fn close(&mut self) -> Result<()> {
        Ok(())
    }

    /// The mount points in the image's fstab whose filesystems are not on its disk.
    fn absent_mounts(&self) -> Vec<PathBuf> {
        Vec::new()
    }

    /// How a Windows disk differs from `plan`, down to its descriptors and registry. Writes nothing.
    fn windows_differences(&mut self, _plan: &Plan) -> Result<Vec<Finding>> {
        nodebake_core::error::refuse!(
            "the image holds linux, but the node is windows; name another node"
        )
    }

    /// The command line of a service on a Windows disk, split into words. For a service under nssm,
    /// this is the command that nssm runs.
    fn windows_service(&mut self, _name: &str) -> Result<Option<Vec<String>>> {
        Ok(None)
    }
}

/// What goes into one image, or into one layer that several images share.
pub struct Part<'a> {
    /// All that the image holds once this part is written, for [`nodebake_core::rootfs::apply`].
    pub plan: &'a Plan,
    /// The actions of the Plan that are not written yet.
    pub actions: &'a [&'a Action],
    /// Whether to zero the free space afterwards.
    pub trim: bool,
}

impl dyn Engine + '_ {
    /// Calls `work` with the image's files, and returns its result.
    pub fn with_files<T>(&mut self, work: impl FnOnce(&dyn ReadFs) -> T) -> Result<T> {
        let mut work = Some(work);
        let mut result = None;
        self.read(&mut |fs| {
            result = work.take().map(|work| work(fs));
            Ok(())
        })?;
        result.context("the engine read nothing")
    }
}
