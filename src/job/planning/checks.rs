//! Finds the faults of a spec before any slow work, and as many of them at once as it can.

use anyhow::Result;
use nodebake_core::error::Faults;
use nodebake_core::facts::BaseFacts;
use nodebake_core::report::Reporter;

use super::{Loaded, Sources};
use crate::job::{Inputs, Project};
use crate::spec::load::Secrets;

impl Project {
    pub fn open(inputs: &Inputs, secrets: Secrets, report: &dyn Reporter) -> Result<Self> {
        let mut faults = Faults::default();
        let project = Self::open_in_part(inputs, secrets, &mut faults, report)?;
        if faults.is_empty() {
            return Ok(project);
        }
        // The spec is invalid, but it is planned anyway so that one run reports all of its errors.
        let loaded = Loaded::new(&project, project.names(), report);
        let planned =
            loaded.and_then(|loaded| loaded.plan(Sources::local(BaseFacts::Unknown)).map(drop));
        let _ = faults.note(planned);
        Err(faults.error())
    }
}

impl<'a> Loaded<'a> {
    /// Loads nodes that are to be written, and checks that each can be planned without a base.
    pub fn checked(
        project: &'a Project,
        names: Vec<String>,
        base: BaseFacts<'a>,
        report: &'a dyn Reporter,
    ) -> Result<Self> {
        project.cluster.spec.check_secrets(&names)?;
        let loaded = Self::new(project, names, report)?;
        loaded.plan(Sources::local(base))?;
        project.check_state().map(|()| loaded)
    }
}
