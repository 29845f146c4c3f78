//! The CIS Kubernetes Benchmark's file permissions and kubelet settings, as far as a cold image shows them.

use std::path::Path;

use super::{Check, Finding, NotRun, Outcome, Severity, Survey};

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
    let (fs, kubelet) = (survey.fs, survey.kubelet()?);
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
    private.extend(survey.manifests()?.iter().map(|it| it.path.clone()));
    private.extend(survey.credentials()?.keys.iter().map(|it| it.path.clone()));
    let mut limits = Vec::from_iter(private.into_iter().map(|path| (path, 0o600)));
    limits.extend(kubelet.client_ca().map(|path| (path, 0o644)));
    limits.push(("/var/lib/etcd".into(), 0o700));
    limits.sort();
    limits.dedup();

    let mut findings = Vec::new();
    for (path, limit) in limits {
        let Some((real, stat)) = fs.find(&path)? else {
            continue;
        };
        // With an ACL, the group's bits are only the mask over the named readers.
        let named_readers = if fs.acl(&real)?.is_some() { 0o040 } else { 0 };
        if stat.mode & !(limit | named_readers) != 0 {
            findings.push(Finding::new(
                path.display(),
                format!("has mode {:04o}, which is more than {limit:04o}", stat.mode),
            ));
        }
        if !survey.has_owner(stat, 0, 0) && !path.ends_with("etcd") {
            findings.push(Finding::new(
                path.display(),
                format!("is owned by {}:{}, not root", stat.uid, stat.gid),
            ));
        }
    }
    Ok(findings)
}

/// A flag, its key in the configuration, its default with and without a file, and a test of its value.
type Setting = (
    &'static str,
    &'static str,
    [&'static str; 2],
    fn(&str) -> bool,
);

const SETTINGS: [Setting; 7] = [
    (
        "anonymous-auth",
        "/authentication/anonymous/enabled",
        ["false", "true"],
        |value| value == "false",
    ),
    (
        "authorization-mode",
        "/authorization/mode",
        ["Webhook", "AlwaysAllow"],
        |value| value != "AlwaysAllow",
    ),
    (
        "client-ca-file",
        "/authentication/x509/clientCAFile",
        ["", ""],
        |value| !value.is_empty(),
    ),
    ("read-only-port", "/readOnlyPort", ["0", "10255"], |value| {
        value == "0"
    }),
    (
        "streaming-connection-idle-timeout",
        "/streamingConnectionIdleTimeout",
        ["4h", "4h"],
        |value| value != "0",
    ),
    (
        "make-iptables-util-chains",
        "/makeIPTablesUtilChains",
        ["true", "true"],
        |value| value == "true",
    ),
    (
        "rotate-certificates",
        "/rotateCertificates",
        ["unset", "unset"],
        |value| value != "false",
    ),
];

fn kubelet_settings(survey: &Survey) -> Outcome {
    let kubelet = survey.kubelet()?;
    if kubelet.config.is_none() && kubelet.flag("config").is_some() {
        return Err(NotRun::skip("the kubelet's configuration is not there yet"));
    }
    let fault = |(flag, pointer, [with_file, without], is_good): &Setting| {
        let default = if kubelet.config.is_some() {
            with_file
        } else {
            without
        };
        let value = kubelet
            .text(flag, pointer)
            .unwrap_or_else(|| (*default).to_owned());
        (!is_good(&value)).then(|| {
            Finding::new(
                pointer.trim_start_matches('/').replace('/', "."),
                format!("is {value:?}"),
            )
        })
    };
    Ok(SETTINGS.iter().filter_map(fault).collect())
}
