//! One control of the benchmark, and how it is run.

use super::demand::Demand;
use super::file_demand::FileDemand;
use super::files::Files;
use super::pods::{pod, value_of};
use crate::check::verify::check::Severity;
use crate::check::verify::outcome::{NotRun, Outcome};
use crate::check::verify::survey::Survey;

pub struct Control {
    pub number: &'static str,
    /// Whether the benchmark calls the control automated. If not, a person must review its findings.
    pub is_automated: bool,
    /// What is true when the control passes.
    pub summary: &'static str,
    pub(super) test: Test,
    /// The named check that also runs this control, even without `--profile`.
    pub(super) named_check: Option<NamedCheck>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum NamedCheck {
    FilePermissions,
    KubeletSettings,
}

pub(super) enum Test {
    /// Each of these files meets the demand.
    File(Files, FileDemand),
    /// Each of these flags of this static pod meets the demand.
    Flag(&'static str, &'static [&'static str], Demand),
    /// A kubelet setting meets the demand. The fields are its flag, its JSON pointer in the configuration, and its
    /// defaults with and without a configuration file.
    Kubelet(&'static str, &'static str, [&'static str; 2], Demand),
    Other(fn(&Survey) -> Outcome),
    /// The image's files cannot decide the control, so a person must review it.
    Person,
}

impl Control {
    pub(super) const fn also_in(mut self, check: NamedCheck) -> Self {
        self.named_check = Some(check);
        self
    }

    pub fn severity(&self) -> Severity {
        if self.is_automated {
            Severity::Error
        } else {
            Severity::Warning
        }
    }

    pub fn remedy(&self) -> &'static str {
        match self.test {
            Test::File(_, FileDemand::Mode(_)) => "Restrict the file's mode",
            Test::File(_, FileDemand::Owner("etcd")) => "Set cluster.etcd.owner",
            Test::File(_, FileDemand::Owner(_)) => "Change the file's owner to root:root",
            Test::Flag(..) => {
                "Change the component's extraArgs, or change the setting as examples/hardened does"
            }
            Test::Kubelet(..) => "Change the setting in kubelet.config",
            Test::Other(_) => "Change the setting as examples/hardened does",
            Test::Person => "Review this control manually",
        }
    }

    pub fn run(&self, survey: &Survey) -> Outcome {
        if !matches!(self.test, Test::Kubelet(..)) {
            survey.linux_only()?;
        }
        if !self.number.starts_with(['4', '5']) && pod(survey, "kube-apiserver").is_err() {
            return Err(NotRun::skip("the image has no control plane"));
        }
        match self.test {
            Test::File(files, demand) => {
                let files = files.find(survey)?;
                if files.is_empty() {
                    return Err(NotRun::skip("the image has no such file"));
                }
                let mut findings = Vec::new();
                for file in &files {
                    findings.extend(demand.finding(survey, file)?);
                }
                Ok(findings)
            }
            Test::Flag(name, flags, demand) => {
                let pod = pod(survey, name)?;
                let mut findings = Vec::new();
                for flag in flags {
                    findings.extend(
                        demand.finding(format!("{name} --{flag}"), &value_of(survey, pod, flag)?),
                    );
                }
                Ok(findings)
            }
            Test::Kubelet(flag, pointer, [with_file, without], demand) => {
                let kubelet = survey.kubelet()?;
                if kubelet.config.is_none() && kubelet.flag("config").is_some() {
                    return Err(NotRun::skip("the kubelet's configuration is not there yet"));
                }
                let default = if kubelet.config.is_some() {
                    with_file
                } else {
                    without
                };
                let value = kubelet.text(flag, pointer).unwrap_or(default.into());

                Ok(Vec::from_iter(demand.finding(
                    pointer.trim_start_matches('/').replace('/', "."),
                    &value,
                )))
            }
            Test::Other(test) => test(survey),
            Test::Person => Err(NotRun::Manual),
        }
    }
}
