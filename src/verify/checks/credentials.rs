//! Certificates and keys.

use std::path::{Path, PathBuf};

use super::{Check, Finding, NotRun, Outcome, Severity, Survey};
use crate::node::is_admin;
use crate::state::{now, timestamp};
use crate::verify::survey::Certificate;

pub const CHECKS: &[Check] = &[
    Check {
        name: "certificate-dates",
        severity: Severity::Error,
        summary: "Each certificate is valid now",
        remedy: "Renew it (`nodebake certs renew`) and bake again; if it is not valid yet, check the clock of the machine that made it",
        run: dates,
    },
    Check {
        name: "certificate-match",
        severity: Severity::Error,
        summary: "Each certificate goes with the key beside it, and with the image's CA",
        remedy: "Take the certificate, its key and the CA from one cluster",
        run: matching,
    },
    Check {
        name: "readable-keys",
        severity: Severity::Error,
        summary: "No private key or token can be read by every user",
        remedy: "Set the file's mode to 0600",
        run: readable,
    },
    Check {
        name: "worker-privilege",
        severity: Severity::Error,
        summary: "A node that is not a control plane holds no CA key and no admin credentials",
        remedy: "Remove the key, and treat it as leaked if the image has been shared",
        run: privilege,
    },
];

fn dates(survey: &Survey) -> Outcome {
    let now = now();
    let problem = |certificate: &Certificate| {
        let problem = match certificate {
            Certificate { not_after, .. } if *not_after <= now => {
                format!("expired at {}", timestamp(*not_after))
            }
            Certificate { not_before, .. } if *not_before > now => {
                format!("is not valid until {}", timestamp(*not_before))
            }
            _ => return None,
        };
        Some(Finding::new(
            certificate.path.display(),
            format!("{} {problem}", certificate.subject),
        ))
    };
    Ok(survey
        .credentials()?
        .certificates
        .iter()
        .filter_map(problem)
        .collect())
}

/// Where a certificate's key would be: in the same file, or by either usual naming.
fn key_paths(certificate: &Path) -> [PathBuf; 3] {
    let stem = certificate
        .file_stem()
        .unwrap_or_default()
        .to_string_lossy();
    [
        certificate.to_owned(),
        certificate.with_extension("key"),
        certificate.with_file_name(format!("{stem}-key.pem")),
    ]
}

fn matching(survey: &Survey) -> Outcome {
    let credentials = survey.credentials()?;
    let mut findings = Vec::new();
    for key in credentials
        .keys
        .iter()
        .filter(|key| key.public_key.is_some())
    {
        let mut beside = credentials
            .certificates
            .iter()
            .filter(|certificate| key_paths(&certificate.path).contains(&key.path))
            .peekable();
        let path = beside.peek().map(|certificate| certificate.path.display());
        if let Some(path) = path.filter(|_| {
            beside.all(|certificate| key.public_key.as_ref() != Some(&certificate.public_key))
        }) {
            findings.push(Finding::new(
                path,
                format!("does not go with the key in {}", key.path.display()),
            ));
        }
    }
    let strangers = credentials
        .certificates
        .iter()
        .filter(|certificate| !certificate.is_ca && credentials.is_from_another_ca(certificate));
    findings.extend(strangers.map(|certificate| {
        Finding::new(
            certificate.path.display(),
            "was signed by another CA than the image's",
        )
    }));
    Ok(findings)
}

fn readable(survey: &Survey) -> Outcome {
    survey.linux_only()?;
    let open = survey
        .credentials()?
        .secret_files
        .iter()
        .filter(|(_, stat)| stat.mode & 0o006 != 0);
    Ok(open
        .map(|(path, stat)| {
            Finding::new(
                path.display(),
                format!("holds a secret, and has mode {:04o}", stat.mode),
            )
        })
        .collect())
}

fn privilege(survey: &Survey) -> Outcome {
    if survey.is_control_plane()? {
        return Err(NotRun::skip("this is a control-plane node"));
    }
    let credentials = survey.credentials()?;
    let mut findings = Vec::new();
    for certificate in &credentials.certificates {
        if let Some(key) = credentials
            .key_of(certificate)
            .filter(|_| certificate.is_ca || is_admin(&certificate.user, &certificate.groups))
        {
            let what = if certificate.is_ca {
                "the key of the CA"
            } else {
                "admin credentials:"
            };
            findings.push(Finding::new(
                key.path.display(),
                format!("holds {what} {}", certificate.subject),
            ));
        }
    }
    // Its CA's certificate may have been left behind.
    let lone = credentials.keys.iter().filter(|key| {
        ["ca.key", "ca-key.pem", "sa.key", "service-account-key.pem"]
            .iter()
            .any(|name| key.path.ends_with(name))
    });
    findings.extend(lone.map(|key| Finding::new(key.path.display(), "holds a signing key")));
    findings.sort_by(|a, b| a.subject.cmp(&b.subject));
    findings.dedup_by(|a, b| a.subject == b.subject);
    Ok(findings)
}
