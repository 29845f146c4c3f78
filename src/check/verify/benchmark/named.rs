//! The CIS Kubernetes Benchmark's file permissions and kubelet settings, as far as a cold image shows them.

use std::path::Path;

use super::{Check, Finding, Outcome, Severity, Survey};
use crate::check::verify::benchmark::{CONTROLS, mode_fault, owner_fault};

pub const CHECKS: &[Check] = &[
    Check {
        name: "cis-file-permissions",
        severity: Severity::Warning,
        summary: "Root owns the kubelet's unit, configuration, kubeconfigs, manifests and keys, at 0600; the client CA is at most 0644, and etcd's data 0700",
        remedy: "Give the file to root:root, and narrow its mode",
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

fn file_permissions(survey: &Survey) -> Outcome {
    survey.linux_only()?;
    let fs = survey.fs;
    let kubelet = survey.kubelet()?;
    let named = ["config", "kubeconfig", "bootstrap-kubeconfig"].map(|flag| kubelet.path(flag, ""));
    let config_dir = named[1].as_deref().and_then(Path::parent);
    let mut private = fs.entries(config_dir.unwrap_or(Path::new("/etc/kubernetes")))?;
    let is_kubeconfig = |name: &str| name.ends_with(".conf") || name.ends_with("kubeconfig.yaml");
    private.retain(|path| is_kubeconfig(&path.to_string_lossy()));
    private.extend(
        named
            .into_iter()
            .flatten()
            .chain(kubelet.unit_files.clone()),
    );
    private.extend(
        survey
            .manifests()?
            .iter()
            .map(|manifest| manifest.path.clone()),
    );
    private.extend(
        survey
            .credentials()?
            .keys
            .iter()
            .map(|key| key.path.clone()),
    );
    let mut limits: Vec<_> = private.into_iter().map(|path| (path, 0o600)).collect();
    limits.extend(kubelet.client_ca().map(|path| (path, 0o644)));
    limits.push(("/var/lib/etcd".into(), 0o700));
    limits.sort();
    limits.dedup();

    let mut findings = Vec::new();
    for (path, limit) in limits {
        if let Some((real, stat)) = fs.find(&path)? {
            let of_owner = owner_fault(survey, stat, "root")?.filter(|_| !path.ends_with("etcd"));
            let faults = mode_fault(survey, &real, stat, limit)?
                .into_iter()
                .chain(of_owner);
            findings.extend(faults.map(|fault| Finding::new(path.display(), fault)));
        }
    }
    Ok(findings)
}

fn kubelet_settings(survey: &Survey) -> Outcome {
    let numbers = [
        "4.2.1", "4.2.2", "4.2.3", "4.2.4", "4.2.5", "4.2.6", "4.2.10",
    ];
    let controls = CONTROLS
        .iter()
        .filter(|control| numbers.contains(&control.number));
    let findings = controls
        .map(|control| control.run(survey))
        .collect::<Result<Vec<_>, _>>()?;
    Ok(findings.into_iter().flatten().collect())
}
