//! Checks that the image still holds what nodebake recorded in it.

use nodebake_core::plan::FileKind;

use super::{Check, Finding, NotRun, Outcome, Severity, Survey};

pub const CHECKS: &[Check] = &[Check {
    name: "record",
    severity: Severity::Error,
    summary: "Each program and image archive has the digest that the image's record gives it",
    remedy: "Find out what changed the file after nodebake wrote it, and bake the image again",
    run: artifacts,
}];

/// Checks the programs and image archives. Configuration is left to the `spec` check, as a `run` script or a later
/// provisioner may change it.
fn artifacts(survey: &Survey) -> Outcome {
    let record = survey
        .record()?
        .ok_or(NotRun::skip("the image has no record"))?;
    let mut findings = Vec::new();
    for (path, file) in &record.files {
        if [FileKind::Program, FileKind::ImageArchive].contains(&file.kind) {
            match survey.digest(path)? {
                None => findings.push(Finding::new(path, "is missing")),
                found if found == file.digest => {}
                Some(_) => findings.push(Finding::new(path, "has other content than was baked")),
            }
        }
    }
    Ok(findings)
}
