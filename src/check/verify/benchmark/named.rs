//! The named checks, which run some of the controls without `--profile` and report them as one.

use std::collections::BTreeMap;

use super::control::{Control, NamedCheck, Test};
use super::controls::CONTROLS;
use super::file_demand::FileDemand::{Mode, Owner};
use super::files::Files;
use crate::check::verify::check::{Check, Severity};
use crate::check::verify::outcome::Outcome;
use crate::check::verify::survey::Survey;

pub const CHECKS: &[Check] = &[
    Check {
        name: "cis-file-permissions",
        severity: Severity::Warning,
        summary: "Root owns the kubelet's unit, configuration, kubeconfigs, manifests and keys, at 0600; the client CA is at most 0644, and etcd's data 0700",
        remedy: "Change the file's owner to root:root, and restrict its mode",
        run: file_permissions,
    },
    Check {
        name: "cis-kubelet",
        severity: Severity::Error,
        summary: "The kubelet refuses anonymous requests, authorises the others, has a client CA and no read-only port, times out idle streams, keeps its iptables chains, and rotates its certificate",
        remedy: "Change the setting in the kubelet's configuration",
        run: kubelet_settings,
    },
];

/// Section 1 of the benchmark names these files one by one, and only on a control plane. The named
/// check is for every node, so it takes all the files of each kind.
const ON_EVERY_NODE: &[Test] = &[
    Test::File(Files::AllKubeconfigs, Mode(0o600)),
    Test::File(Files::AllKubeconfigs, Owner("root")),
    Test::File(Files::AllManifests, Mode(0o600)),
    Test::File(Files::AllManifests, Owner("root")),
    Test::File(Files::AllKeys, Mode(0o600)),
    Test::File(Files::AllKeys, Owner("root")),
    Test::File(Files::At("/var/lib/etcd"), Mode(0o700)),
];

fn controls_of(check: NamedCheck) -> impl Iterator<Item = &'static Control> {
    CONTROLS
        .iter()
        .filter(move |control| control.named_check == Some(check))
}

fn file_permissions(survey: &Survey) -> Outcome {
    survey.linux_only()?;
    let tests = controls_of(NamedCheck::FilePermissions).map(|control| &control.test);
    // A file may be of several kinds, so the map keeps each of its faults from being reported twice.
    let mut demanded = BTreeMap::new();
    for test in tests.chain(ON_EVERY_NODE) {
        if let Test::File(files, demand) = *test {
            for file in files.find(survey)? {
                demanded.insert((file.path.clone(), demand), file);
            }
        }
    }
    let mut findings = Vec::new();
    for ((_, demand), file) in demanded {
        findings.extend(demand.finding(survey, &file)?);
    }
    Ok(findings)
}

fn kubelet_settings(survey: &Survey) -> Outcome {
    let mut findings = Vec::new();
    for control in controls_of(NamedCheck::KubeletSettings) {
        findings.extend(control.run(survey)?);
    }
    Ok(findings)
}
