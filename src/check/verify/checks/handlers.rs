//! Checks that the image has the programs of containerd's runtime handlers.

use std::path::Path;

use nodebake_core::document::merge_patch;
use nodebake_core::facts::PROGRAM_DIRS;
use serde_json::json;

use super::{Check, Finding, NotRun, Outcome, Severity, Survey};
use crate::node::steps::HandlerProgram;

pub const CHECKS: &[Check] = &[Check {
    name: "runtime-handlers",
    severity: Severity::Warning,
    summary: "The image has the programs that containerd's runtimes name",
    remedy: "Add each program with `osPackages` or `files`, unless a DaemonSet installs it",
    run: missing_programs,
}];

fn missing_programs(survey: &Survey) -> Outcome {
    survey.linux_only()?;
    survey.facts.ok_or(NotRun::skip("an overlay has no base"))?;
    if !survey.has_artifacts {
        return Err(NotRun::skip("artifacts are left out"));
    }
    let mut config = json!({});
    for file in survey.containerd()? {
        merge_patch(&mut config, &file);
    }
    // containerd also looks beside itself, which in nodebake's images is beside the kubelet.
    let mut dirs = PROGRAM_DIRS.map(Path::new).to_vec();
    dirs.extend(
        survey
            .find_kubelet()?
            .and_then(|kubelet| kubelet.program.parent()),
    );
    let mut findings = Vec::new();
    for needed in HandlerProgram::all(&config) {
        let mut is_found = false;
        for dir in &dirs {
            // An absolute path replaces the folder that it is joined to.
            is_found = is_found || survey.fs.exists(dir.join(&needed.program))?;
        }
        if !is_found {
            let problem = format!(
                "not in the image, but the runtime `{}` needs it, so {}",
                needed.handler,
                needed.effect()
            );
            findings.push(Finding::new(&needed.program, problem));
        }
    }
    Ok(findings)
}
