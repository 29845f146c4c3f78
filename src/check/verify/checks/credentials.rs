//! Checks of certificates and keys.

use std::path::{Path, PathBuf};

use super::{Check, Finding, NotRun, Outcome, Severity, Survey};
use crate::node::is_admin;
use crate::node::state::{now, timestamp};

pub const CHECKS: &[Check] = &[
    Check {
        name: "certificate-dates",
        severity: Severity::Error,
        summary: "Each certificate is valid now",
        remedy: "Renew it (`nodebake certs renew`) and update or bake the node; if it is not valid yet, check the clock of the machine that made it",
        run: dates,
    },
    Check {
        name: "certificate-ends",
        severity: Severity::Warning,
        summary: "No certificate expires within 30 days, or within the last quarter of a shorter lifetime",
        remedy: "Update or bake the node again, which renews the certificate; for a CA, run `nodebake certs rotate-ca`",
        run: ends,
    },
    Check {
        name: "certificate-match",
        severity: Severity::Error,
        summary: "Each certificate matches the key beside it, and the image's CA",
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
    let mut findings = Vec::new();
    for certificate in &survey.credentials()?.certificates {
        let problem = match (certificate.not_before, certificate.not_after) {
            (_, end) if end <= now => format!("expired at {}", timestamp(end)),
            (start, _) if start > now => format!("is not valid until {}", timestamp(start)),
            _ => continue,
        };
        findings.push(Finding::new(
            certificate.path.display(),
            format!("{} {problem}", certificate.subject),
        ));
    }
    Ok(findings)
}

fn ends(survey: &Survey) -> Outcome {
    let certificates = survey.credentials()?.certificates.iter();
    let ending = certificates.filter(|certificate| {
        let lifetime = certificate.not_after - certificate.not_before - crate::node::pki::BACKDATE;
        (crate::node::pki::renewal_time(certificate.not_after, lifetime)..certificate.not_after)
            .contains(&now())
    });
    let findings = ending.map(|certificate| {
        let problem = format!(
            "{} expires at {}",
            certificate.subject,
            timestamp(certificate.not_after)
        );
        Finding::new(certificate.path.display(), problem)
    });
    Ok(findings.collect())
}

/// Returns the paths where a certificate's key may be: the same file, `NAME.key` and `NAME-key.pem`.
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
    for key in &credentials.keys {
        let mut beside: Vec<_> = credentials.certificates.iter().collect();
        beside.retain(|certificate| key_paths(&certificate.path).contains(&key.path));
        if let (Some(first), Some(public_key)) = (beside.first(), &key.public_key)
            && beside
                .iter()
                .all(|certificate| certificate.public_key != *public_key)
        {
            let problem = format!("does not match the key in {}", key.path.display());
            findings.push(Finding::new(first.path.display(), problem));
        }
    }
    for certificate in credentials
        .certificates
        .iter()
        .filter(|certificate| !certificate.is_ca)
    {
        if credentials.is_from_another_ca(certificate) {
            let problem = "was signed by another CA, not by the image's CA";
            findings.push(Finding::new(certificate.path.display(), problem));
        }
    }
    Ok(findings)
}

fn readable(survey: &Survey) -> Outcome {
    survey.linux_only()?;
    let mut findings = Vec::new();
    for (path, stat) in &survey.credentials()?.secret_files {
        let problem = format!("holds a secret, and has mode {:04o}", stat.mode);
        findings.extend((stat.mode & 0o006 != 0).then(|| Finding::new(path.display(), problem)));
    }
    Ok(findings)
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
    // A signing key counts even where the image does not hold its certificate.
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
