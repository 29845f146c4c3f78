//! What a bake asks of the code that understands the filesystems on an [`Image`].

use std::sync::Arc;

use anyhow::Result;

use super::image::Image;
use super::{EngineName, direct, guestfs};
use crate::facts::Facts;
use crate::plan::{Action, Plan};
use crate::report::Reporter;
use crate::rootfs::ReadFs;

pub trait Engine {
    /// Calls `work` once, with the image's files.
    fn read(&mut self, work: &mut dyn FnMut(&dyn ReadFs) -> Result<()>) -> Result<()>;

    fn facts(&mut self) -> Result<Facts>;

    /// Refuses a Plan that this engine cannot write into this base. It is called before any write.
    fn check(&mut self, plan: &Plan) -> Result<()>;

    /// Grows the root filesystem, and what holds it, to the end of the disk.
    fn grow(&mut self) -> Result<()>;

    /// Writes `part`. On return the [`Image`] holds all of it, with its filesystems cleanly closed.
    /// The engine must keep none of the disk's content in mind, as the bake may then take the
    /// Image back to an earlier state, for the next node.
    fn write(&mut self, part: &Part, report: &dyn Reporter) -> Result<()>;

    /// How a Windows disk differs from `plan`, down to its descriptors and registry. Writes nothing.
    fn windows_differences(&mut self, _plan: &Plan) -> Result<Vec<super::windows::Difference>> {
        crate::error::refuse!("the image holds linux, but the node is windows; name another node")
    }

    /// The words of the command that a service of a Windows disk runs. Under nssm, it is nssm's child.
    fn windows_service(&mut self, _name: &str) -> Result<Option<Vec<String>>> {
        Ok(None)
    }
}

/// What goes into one image, or into one layer that several images share.
pub struct Part<'a> {
    /// All that the image holds once this part is written, for [`crate::rootfs::apply`].
    pub plan: &'a Plan,
    /// Those of the Plan's actions that are not written yet.
    pub actions: &'a [&'a Action],
    /// Whether to zero the free space afterwards, with [`Image::zero`].
    pub trim: bool,
}

/// Finds the operating system on `image`. Messages call the disk by `name`.
pub fn open(
    engine: EngineName,
    image: &Arc<Image>,
    name: &str,
    report: &dyn Reporter,
) -> Result<Box<dyn Engine>> {
    match engine {
        EngineName::Guestfs => guestfs::open(image, name, report),
        EngineName::Direct => direct::open(image, name, report),
    }
}
