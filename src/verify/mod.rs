//! Checks a cold image or a directory, which is never written.

mod against_plan;
mod checks;
mod report;
mod survey;

use std::path::Path;

use anyhow::Result;

pub use checks::{Check, all as checks};
pub use report::Report;

use crate::artifacts::Lookup;
use crate::disk;
use crate::disk::windows::{Caseless, Difference, tree_differences};
use crate::facts::{self, Facts};
use crate::job::{Issue, Project};
use crate::plan::Plan;
use crate::platform::Os;
use crate::report::Reporter;
use crate::rootfs::{Directory, ReadFs};
use crate::state::{Needs, Renewal};
use against_plan::Comparison;
use checks::{Finding, NotRun, SPEC};
use survey::Survey;

pub struct Request<'a> {
    pub target: &'a Path,
    pub allow_backing_file: bool,
    /// The spec and the name of the node that the target should be.
    pub expected: Option<(&'a Project, String)>,
    pub skip: &'a [String],
}

/// What the spec says that the target should hold.
struct Expected {
    plan: Plan,
    is_generic: bool,
    has_artifacts: bool,
    /// Whether the state has this node's credentials, so that they can be compared too.
    has_credentials: bool,
}

pub fn run(request: &Request, report: &dyn Reporter) -> Result<Report> {
    if request.target.is_dir() {
        return directory(request, report);
    }
    disk::read(
        request.target,
        request.allow_backing_file,
        report,
        |engine| {
            let facts = engine.facts()?;
            let expected = request.expect(&facts, report)?;
            report.stage("Checking the image");
            let service = engine.windows_service("kubelet")?;
            let windows_plan = expected
                .as_ref()
                .map(|expected| &expected.plan)
                .filter(|plan| plan.os == Os::Windows);
            let mut on_windows =
                windows_plan.map(|plan| engine.windows_differences(plan).map(findings));
            let mut result = Report::default();
            engine.read(&mut |fs| {
                let survey = Survey::of_disk(fs, &facts, service.clone());
                let on_linux = || Some(Comparison::new(&survey, expected.as_ref()?).differences());
                let differences = on_windows.take().or_else(on_linux);
                result = request.judge(survey, expected.as_ref(), differences);
                Ok(())
            })?;
            report.cancellation().check()?;
            Ok(result)
        },
    )
}

fn directory(request: &Request, report: &dyn Reporter) -> Result<Report> {
    let exact: &dyn ReadFs = &Directory::new(request.target);
    let caseless: &dyn ReadFs = &Caseless::new(exact);
    let is_windows = exact.exists("/nodebake/apply.ps1")? || caseless.exists("/k/kubelet.exe")?;
    let (fs, os) = if is_windows {
        (caseless, Os::Windows)
    } else {
        (exact, Os::Linux)
    };
    let is_whole_root = fs.exists("/etc/passwd")? && facts::linux::is_root(fs, Path::new("/"))?;
    let facts = if is_whole_root {
        facts::linux::read(fs)?
    } else {
        Facts::default()
    };
    let mut expected = request.expect(&facts, report)?;
    if let Some(expected) = expected.as_mut().filter(|_| !is_whole_root) {
        expected
            .plan
            .entries
            .retain(|entry| entry.action.fits_overlay());
    }
    let survey = Survey::of_directory(fs, &facts, os)?;
    let differences = expected.as_ref().map(|expected| match expected.plan.os {
        Os::Linux => Comparison::new(&survey, expected).differences(),
        Os::Windows => tree_differences(exact, &expected.plan).map(findings),
    });
    Ok(request.judge(survey, expected.as_ref(), differences))
}

fn findings(differences: Vec<Difference>) -> Vec<Finding> {
    let finding = |Difference { subject, problem }| Finding { subject, problem };
    differences.into_iter().map(finding).collect()
}

impl Request<'_> {
    fn expect(&self, facts: &Facts, report: &dyn Reporter) -> Result<Option<Expected>> {
        let Some((project, name)) = &self.expected else {
            return Ok(None);
        };
        let nodes = [project.cluster.node(name, facts)?];
        let needs = Needs::of(&project.cluster.spec, &nodes)?;
        let has_credentials = needs.are_met(&needs.read(&project.store)?, Renewal::None)?;
        if !has_credentials {
            report.notice("the state lacks this node's credentials, so the content of keys and certificates is not compared with it");
        }
        let planned = project
            .plan_nodes(&nodes, Lookup::Local, Issue::Nothing, report)?
            .pop();
        Ok(planned.map(|planned| Expected {
            is_generic: nodes.iter().all(|node| node.spec.is_generic()),
            has_artifacts: planned
                .steps
                .iter()
                .any(|step| step.ran && step.tags.contains(&crate::steps::ARTIFACTS)),
            plan: planned.plan,
            has_credentials,
        }))
    }

    fn judge(
        &self,
        mut survey: Survey,
        expected: Option<&Expected>,
        mut differences: Option<Result<Vec<Finding>>>,
    ) -> Report {
        if let Some(expected) = expected {
            survey.expect(expected.is_generic, expected.has_artifacts);
        }
        let mut outcome = |check: &Check| match check.name {
            name if self.skip.iter().any(|skipped| skipped == name) => {
                Err(NotRun::skip("left out by --skip"))
            }
            SPEC => Ok(differences
                .take()
                .ok_or(NotRun::skip("there is no spec"))??),
            _ => check.run(&survey),
        };
        checks().map(|check| (check, outcome(check))).collect()
    }
}
