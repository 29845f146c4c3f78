//! One control of the benchmark, and how it is run.

use super::demand::Demand;
use super::files::{Files, each_file, mode_fault, owner_fault};
use super::pods::{pod, value_of};
use crate::check::verify::check::Severity;
use crate::check::verify::outcome::{NotRun, Outcome};
use crate::check::verify::survey::Survey;

pub struct Control {
    pub number: &'static str,
    /// The benchmark leaves it to a person to judge a finding of one that is not automated.
    pub is_automated: bool,
    /// What holds when it passes.
    pub summary: &'static str,
    pub(super) test: Test,
}

pub(super) enum Test {
    /// No file's mode allows more than this one.
    Mode(Files, u32),
    /// Each file belongs to this user, and to the group of that name.
    Owner(Files, &'static str),
    /// Each of these flags of this static pod meets the demand.
    Flag(&'static str, &'static [&'static str], Demand),
    /// A flag of the kubelet's, its field, and its value when neither is set, with a configuration file and without.
    Kubelet(&'static str, &'static str, [&'static str; 2], Demand),
    Other(fn(&Survey) -> Outcome),
    /// No file answers this, so a person must.
    Person,
}

impl Control {
    pub fn severity(&self) -> Severity {
        if self.is_automated {
            Severity::Error
        } else {
            Severity::Warning
        }
    }

    pub fn remedy(&self) -> &'static str {
        match self.test {
            Test::Mode(..) => "Narrow the file's mode",
            Test::Owner(_, "etcd") => "Set cluster.etcd.owner",
            Test::Owner(..) => "Give the file to root:root",
            Test::Flag(..) => {
                "Change the component's extraArgs, or the setting that examples/hardened has for it"
            }
            Test::Kubelet(..) => "Change it in kubelet.config",
            Test::Other(_) => "Change the setting that examples/hardened has for it",
            Test::Person => "Have a person judge it",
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
            Test::Mode(files, limit) => each_file(survey, files, |real, stat| {
                mode_fault(survey, real, stat, limit)
            }),
            Test::Owner(files, user) => {
                each_file(survey, files, |_, stat| owner_fault(survey, stat, user))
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
