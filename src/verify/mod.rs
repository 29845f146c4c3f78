//! Checks a cold image or a directory, which is never written.

mod against_plan;
mod checks;
mod outcome;
mod report;
mod survey;

use std::path::Path;

use anyhow::Result;

pub use checks::{Check, all as checks};
pub use report::Report;

use crate::disk::Engine;
use crate::disk::windows::{Caseless, tree_differences};
use crate::facts::{self, BaseFacts, Facts};
use crate::node::needs::Duties;
use crate::platform::Os;
use crate::rootfs::{Directory, ReadFs};
use crate::steps::{ARTIFACTS, Planned};
use checks::SPEC;
use outcome::{Finding, NotRun};
use survey::Survey;

pub fn check_disk(
    engine: &mut dyn Engine,
    facts: &Facts,
    expected: Option<Planned>,
    skip: &[String],
) -> Result<Report> {
    let service = engine.windows_service("kubelet")?;
    let plan = expected.as_ref().map(|it| &it.outline.plan);
    let on_windows = plan.filter(|plan| plan.os == Os::Windows);
    let on_windows = on_windows.map(|plan| engine.windows_differences(plan));
    engine.with_files(|fs| {
        let survey = Survey::of_disk(fs, facts, service);
        judge(survey, expected.as_ref(), on_windows, skip)
    })
}

/// A directory: an overlay, or a whole root filesystem.
pub struct Tree {
    files: Directory,
    os: Os,
    /// `None` for an overlay.
    facts: Option<Facts>,
}

impl Tree {
    pub fn open(path: &Path) -> Result<Self> {
        let files = Directory::new(path);
        let fs: &dyn ReadFs = &files;
        let is_windows = fs.exists("/nodebake/apply.ps1")?
            || (&Caseless::new(fs) as &dyn ReadFs).exists("/k/kubelet.exe")?;
        let is_root = fs.exists("/etc/passwd")? && facts::linux::is_root(fs, Path::new("/"))?;
        let facts = is_root.then(|| facts::linux::read(fs)).transpose()?;
        let os = if is_windows { Os::Windows } else { Os::Linux };
        Ok(Self { files, os, facts })
    }

    pub fn base(&self) -> BaseFacts<'_> {
        self.facts
            .as_ref()
            .map_or(BaseFacts::NoBase, BaseFacts::Known)
    }

    pub fn check(&self, mut expected: Option<Planned>, skip: &[String]) -> Result<Report> {
        let mut plan = expected.as_mut().map(|it| &mut it.outline.plan);
        if let Some(plan) = plan.as_mut().filter(|_| self.facts.is_none()) {
            plan.entries.retain(|entry| entry.action.fits_overlay());
        }
        let on_windows = plan.filter(|plan| plan.os == Os::Windows);
        let on_windows = on_windows.map(|plan| tree_differences(&self.files, plan));
        let fs: &dyn ReadFs = match self.os {
            Os::Linux => &self.files,
            Os::Windows => &Caseless::new(&self.files),
        };
        let survey = Survey::of_directory(fs, self.facts.as_ref(), self.os)?;
        Ok(judge(survey, expected.as_ref(), on_windows, skip))
    }
}

fn judge<'a>(
    mut survey: Survey<'a>,
    expected: Option<&Planned<'a>>,
    mut on_windows: Option<Result<Vec<Finding>>>,
    skip: &[String],
) -> Report {
    if let Some(Planned { node, steps, .. }) = expected {
        let has_artifacts = steps
            .iter()
            .any(|it| it.ran && it.step.tags.contains(&ARTIFACTS));
        survey.expect(Duties::of(node), has_artifacts);
    }
    let mut report = Report::default();
    for check in checks() {
        match expected {
            _ if skip.iter().any(|name| name == check.name) => {
                report.add(check, Err(NotRun::skip("left out by --skip")), Vec::new())
            }
            Some(Planned { outline, .. }) if check.name == SPEC => {
                let findings = against_plan::differences(&survey, outline, on_windows.take());
                let gaps = against_plan::not_compared(outline);
                report.add(check, findings.map_err(NotRun::from), gaps);
            }
            _ => report.add(check, check.run(&survey), Vec::new()),
        }
    }
    report
}
