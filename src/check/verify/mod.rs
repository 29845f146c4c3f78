//! Checks an image without booting it, or a directory. Neither is changed.

mod against_plan;
mod benchmark;
mod check;
mod checks;
mod outcome;
mod report;
mod results;
mod reverted;
mod survey;

use std::path::Path;

use anyhow::Result;

pub use against_plan::Expected;
use benchmark::CONTROLS;
pub use checks::all as checks;
pub use report::{Heading, Report};
pub use results::Results;
pub use survey::Credentials;

use crate::node::needs::Duties;
use crate::node::steps::{ARTIFACTS, PlannedNode};
use checks::SPEC_CHECK_NAME;
use nodebake_core::facts::{self, BaseFacts, Facts};
use nodebake_core::platform::{Os, Provider};
use nodebake_core::rootfs::{Directory, ReadFs};
use nodebake_disk::Engine;
use nodebake_disk::windows::{Caseless, tree_differences};
use outcome::{Finding, NotRun};
use survey::Survey;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Profile {
    /// The CIS Kubernetes Benchmark
    Cis,
}

/// Which checks to run.
#[derive(clap::Args)]
pub struct CheckOptions {
    /// Leave out these checks
    #[arg(long, value_name = "CHECK", value_delimiter = ',')]
    pub skip: Vec<String>,

    /// Also run this profile's checks. Each is named by its number in the benchmark, also for --skip
    #[arg(long, value_enum)]
    pub profile: Option<Profile>,

    /// Check the image for this provider [default: the spec's, or the one recorded in the image]
    #[arg(long, value_name = "NAME", value_parser = provider)]
    pub provider: Option<Provider>,
}

fn provider(name: &str) -> serde_json::Result<Provider> {
    serde_json::from_value(name.to_lowercase().into())
}

impl CheckOptions {
    fn controls(&self) -> &'static [benchmark::Control] {
        self.profile.map_or(&[], |Profile::Cis| CONTROLS)
    }

    /// The headings of all checks and controls, including those that `--skip` leaves out.
    pub fn headings(&self) -> Vec<Heading> {
        (checks()
            .map(Heading::from)
            .chain(self.controls().iter().map(Heading::from)))
        .collect()
    }

    fn skip_reason(&self, name: &str) -> Option<NotRun> {
        (self.skip.iter().any(|skipped| skipped == name))
            .then(|| NotRun::skip("left out by --skip"))
    }
}

pub fn check_disk(
    engine: &mut dyn Engine,
    facts: &Facts,
    expected: Option<Expected>,
    options: &CheckOptions,
) -> Result<Report> {
    let windows_kubelet = engine.windows_service("kubelet")?;
    let plan = expected
        .as_ref()
        .map(|expected| &expected.planned.outline.plan);
    let windows_plan = plan.filter(|plan| plan.os == Os::Windows);
    let windows_differences = windows_plan.map(|plan| engine.windows_differences(plan));
    let absent_mounts = engine.absent_mounts();
    engine.with_files(|fs| {
        let mut survey = Survey::of_disk(fs, facts, windows_kubelet);
        survey.absent_mounts = Some(absent_mounts);
        run_checks(survey, expected.as_ref(), windows_differences, options)
    })
}

/// A directory: an overlay, or a whole root filesystem.
pub struct ImageDirectory {
    files: Directory,
    os: Os,
    /// The facts of a root filesystem. This is `None` for an overlay.
    facts: Option<Facts>,
}

impl ImageDirectory {
    pub fn open(path: &Path) -> Result<Self> {
        let files = Directory::new(path);
        let fs: &dyn ReadFs = &files;
        let is_windows = fs.exists("/nodebake/apply.ps1")?
            || (&Caseless::new(fs) as &dyn ReadFs).exists("/k/kubelet.exe")?;
        let is_root_filesystem =
            fs.exists("/etc/passwd")? && facts::linux::is_root(fs, Path::new("/"))?;
        let facts = is_root_filesystem
            .then(|| facts::linux::read(fs))
            .transpose()?;
        let os = if is_windows { Os::Windows } else { Os::Linux };
        Ok(Self { files, os, facts })
    }

    pub fn base(&self) -> BaseFacts<'_> {
        self.facts
            .as_ref()
            .map_or(BaseFacts::NoBase, BaseFacts::Known)
    }

    pub fn check(&self, expected: Option<Expected>, options: &CheckOptions) -> Result<Report> {
        let plan = expected
            .as_ref()
            .map(|expected| &expected.planned.outline.plan);
        let windows_differences = plan.filter(|plan| plan.os == Os::Windows).map(|plan| {
            let mut overlay = plan.clone();
            overlay.entries.retain(|entry| entry.action.fits_overlay());
            tree_differences(&self.files, &overlay)
        });
        let fs: &dyn ReadFs = match self.os {
            Os::Linux => &self.files,
            Os::Windows => &Caseless::new(&self.files),
        };
        let survey = Survey::of_directory(fs, self.facts.as_ref(), self.os)?;
        Ok(run_checks(
            survey,
            expected.as_ref(),
            windows_differences,
            options,
        ))
    }
}

fn run_checks<'a>(
    mut survey: Survey<'a>,
    expected: Option<&Expected<'a>>,
    mut windows_differences: Option<Result<Vec<Finding>>>,
    options: &CheckOptions,
) -> Report {
    if let Some(PlannedNode { node, steps, .. }) = expected.map(|expected| &expected.planned) {
        let has_artifacts = steps
            .iter()
            .any(|outcome| outcome.ran && outcome.step.tags.contains(&ARTIFACTS));
        survey.set_expectations(Duties::of(node), has_artifacts);
    }
    survey.provider = options.provider.or(survey.provider);
    let mut report = Report::default();
    for check in checks() {
        match (options.skip_reason(check.name), expected) {
            (Some(left_out), _) => report.add(check.into(), Err(left_out)),
            (None, Some(expected)) if check.name == SPEC_CHECK_NAME => {
                match against_plan::compare(&survey, expected, windows_differences.take()) {
                    Ok(compared) => report.add_with_not_compared(
                        check.into(),
                        Ok(compared.findings),
                        compared.not_compared,
                    ),
                    Err(error) => report.add(check.into(), Err(error.into())),
                }
            }
            (None, _) => report.add(check.into(), check.run(&survey)),
        }
    }
    for control in options.controls() {
        let outcome = options
            .skip_reason(control.number)
            .map_or_else(|| control.run(&survey), Err);
        report.add(control.into(), outcome);
    }
    report
}
