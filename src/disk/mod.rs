//! Writes a Plan into a disk image.

mod options;

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

pub use options::{EngineName, Options, Size};

use crate::facts::Facts;
use crate::plan::{HostFile, Plan};
use crate::report::Reporter;

pub struct Request<'a> {
    pub base: &'a Path,
    /// One for each Plan, in the same order.
    pub outputs: &'a [PathBuf],
    pub force: bool,
    /// The host files that the Plans are expected to name.
    pub payload: &'a [HostFile],
    pub options: &'a Options,
}

#[derive(Debug)]
pub struct Baked {
    pub facts: Facts,
    /// One for each output, in the same order.
    pub plans: Vec<Plan>,
    /// The images that thin outputs lie over.
    pub shared: Vec<PathBuf>,
}

pub fn bake(
    _request: &Request,
    _report: &dyn Reporter,
    _plans: &dyn Fn(&Facts) -> Result<Vec<Plan>>,
) -> Result<Baked> {
    bail!("this build cannot bake")
}

pub fn doctor(_out: &mut dyn Write) -> Result<bool> {
    bail!("this build cannot bake")
}
