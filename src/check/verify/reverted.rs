//! Finds the Plan's edits, removals and accounts that have been reverted. Applying them again changes nothing unless
//! they were.

use anyhow::Result;
use nodebake_core::error::BadInput;
use nodebake_core::plan::{Action, Edit, Outline, Unresolved};
use nodebake_core::rootfs;

use super::outcome::Finding;
use super::survey::Survey;

pub fn findings(survey: &Survey, outline: &Outline) -> Result<Vec<Finding>> {
    let is_booted = survey.is_booted()?;
    let mut findings = Vec::new();
    for action in outline.plan.actions() {
        let is_checked = match action {
            Action::Account(account) => !survey.fs.exists(rootfs::sysusers_file(account))?,
            // A boot makes the logs, the machine ID and the keys that a bake removes.
            Action::Edit {
                edit: Edit::Truncate | Edit::ForgetName | Edit::ForgetMachine,
                ..
            } => !is_booted,
            Action::Edit { .. } => true,
            action => action.removes() && !is_booted,
        };
        // An overlay changes no file of a base.
        if is_checked && (survey.facts.is_some() || action.fits_overlay()) {
            findings.extend(of_action(survey, outline, action)?);
        }
    }
    Ok(findings)
}

fn of_action(survey: &Survey, outline: &Outline, action: &Action) -> Result<Vec<Finding>> {
    let changes = match rootfs::changes(survey.fs, &outline.plan, &[action]) {
        Err(error) if error.is::<BadInput>() => {
            return Ok(vec![Finding::new("the image", format!("{error:#}"))]);
        }
        changes => changes?,
    };
    let spared = outline.unresolved.iter().filter_map(Unresolved::claim);
    let spared = spared.map(|path| survey.fs.resolve_parent(path.as_path()));
    let spared = spared.collect::<Result<Vec<_>>>()?;
    let left = changes
        .removals
        .iter()
        .filter(|path| !spared.iter().any(|own| own.starts_with(path)));
    let left = left.map(|path| Finding::new(path.display(), "should not be there"));
    let edited = changes.rewrites.iter().map(|(path, _)| path);
    let unchanged = edited.chain(changes.creations.iter().map(|new| &new.path));
    let unchanged = unchanged.map(|path| {
        Finding::new(
            path.display(),
            "is missing the change that a bake makes to it",
        )
    });
    Ok(left.chain(unchanged).collect())
}
