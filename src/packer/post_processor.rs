//! What the post-processor does: check a block, and bake an artifact.

use std::path::Path;

use anyhow::Result;
use nodebake_core::report::Reporter;

use super::artifact::Artifact;
use super::claim;
use super::config::{Config, Settings};
use super::input::{Input, list};
use crate::job::{Bake, Clusters};

pub struct Outcome {
    pub artifact: Artifact,
    /// The input must be kept, even against `keep_input_artifact = false`.
    pub needs_input: bool,
}

/// Finds all that it can before the builder runs, as Packer deletes the builder's work when its
/// first post-processor fails. Writes nothing.
pub fn validate(config: &Config, report: &dyn Reporter) -> Result<()> {
    check(config, report).map_err(|error| without_secrets(&error, report))
}

/// Packer shows an error itself, so it does not pass through `report`.
fn without_secrets(error: &anyhow::Error, report: &dyn Reporter) -> anyhow::Error {
    anyhow::anyhow!(report.masks().apply(&format!("{error:#}")))
}

fn check(config: &Config, report: &dyn Reporter) -> Result<()> {
    let settings = config.before_the_build()?;
    let job = settings.job(Path::new("base"))?;
    if settings.unknown.iter().any(|name| name == "set") {
        return check_around_unknown_settings(&job, &settings, report);
    }
    if settings.unknown.is_empty() {
        claim::output_of(&job)?;
    }
    match settings.unknown.as_slice() {
        [] => job
            .checked_outputs(&job.check_spec(report)?, report)
            .map(drop),
        [name] if name == "output" => job.check_spec(report).map(drop),
        _ if settings.knows_the_layers() => job.inputs.layers.load(report).map(drop),
        _ => Ok(()),
    }
}

/// Only the spec's form can be judged, and only away from the paths whose values are yet to come.
fn check_around_unknown_settings(
    job: &Bake,
    settings: &Settings,
    report: &dyn Reporter,
) -> Result<()> {
    match job.inputs.layers.load(report) {
        Err(error) if settings.knows_the_layers() && !settings.may_mend(&format!("{error:#}")) => {
            Err(error)
        }
        _ => Ok(()),
    }
}

pub fn run(config: &Config, input: &Input, report: &dyn Reporter) -> Result<Outcome> {
    bake(config, input, report).map_err(|error| without_secrets(&error, report))
}

fn bake(config: &Config, input: &Input, report: &dyn Reporter) -> Result<Outcome> {
    let base = input.disk()?;
    let job = config
        .after_the_build(&input.generated_data())?
        .job(&base)?;
    claim::output_of(&job)?;
    report.stage(&format!("Baking from {}", base.display()));
    let clusters = Clusters::new(&[], &job.inputs, report);
    let baked = job.run(&clusters)?;
    clusters.finish(baked.failed)?;
    let summary = baked.done;
    let artifact = Artifact::new(&summary, input, &base, job.disk.size.map(|size| size.0));
    let reason = if !artifact.passed_on.is_empty() {
        Some(format!("the result includes {}", list(&artifact.passed_on)))
    } else {
        let inside = artifact.own.iter().find(|file| input.surrounds(file));
        inside.map(|file| format!("{} is in the input's folder", file.display()))
    };
    if let Some(reason) = &reason {
        report.notice(&format!(
            "the input is kept, whatever keep_input_artifact says, as {reason}"
        ));
    }
    Ok(Outcome {
        artifact,
        needs_input: reason.is_some(),
    })
}
