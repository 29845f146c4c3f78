//! Works out a Plan's changes, checks that they fit, and writes them.

use anyhow::Result;

use super::changes::changes;
use super::{Changes, RootFs, check_space};
use crate::plan::{Action, Plan};
use crate::report::Reporter;

/// Applies `actions`, which are all or some of those of `plan`, and returns what that changed.
/// Packages and scripts are left to the caller.
pub fn apply(
    fs: &mut dyn RootFs,
    plan: &Plan,
    actions: &[&Action],
    report: &dyn Reporter,
) -> Result<Changes> {
    let changes = changes(fs, plan, actions)?;
    check_space(fs, &changes, &plan.headroom)?;
    report.cancellation().check()?;
    fs.write(&changes, report)?;
    Ok(changes)
}
