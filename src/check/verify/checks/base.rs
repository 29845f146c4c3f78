//! Checks that nothing from the base or from a script gets in the node's way.

use nodebake_core::facts::firewall::Firewalls;
use nodebake_core::facts::units::{self, DropIns, Takeover, UnitFile};

use super::{Check, Finding, NotRun, Outcome, Severity, Survey};

pub const CHECKS: &[Check] = &[
    Check {
        name: "drop-ins",
        severity: Severity::Warning,
        summary: "No mask or drop-in from elsewhere changes whether a service of nodebake runs, what it runs, or as whom",
        remedy: "Remove the file, or make it one of the spec's `files`",
        run: drop_ins,
    },
    Check {
        name: "firewall",
        severity: Severity::Warning,
        summary: "An enabled firewalld or ufw has a rule that names the kubelet's port",
        remedy: "Name the firewall in `firewall.manager`, or open the node's ports in it yourself",
        run: firewall,
    },
];

const FIREWALLD_RULES: [&str; 3] = [
    "/etc/firewalld/policies",
    "/etc/firewalld/services",
    "/etc/firewalld/zones",
];
const UFW_RULES: [&str; 3] = [
    "/etc/ufw",
    "/etc/ufw/applications.d",
    "/etc/nodebake/settings",
];
/// The services of firewalld that include the kubelet's default port.
const FIREWALLD_SERVICES: [&str; 3] = ["\"kubelet\"", "\"kubelet-worker\"", "\"kube-worker\""];

fn drop_ins(survey: &Survey) -> Outcome {
    survey.linux_only()?;
    let record = survey
        .record()?
        .ok_or(NotRun::skip("the image has no record"))?;
    let is_own = |path: &str| record.files.contains_key(path) || record.links.contains_key(path);
    let drop_ins = DropIns::read(survey.fs)?;
    let mut findings = Vec::new();
    for unit in record
        .services
        .keys()
        .filter(|name| name.ends_with(".service"))
    {
        if let UnitFile::Masked(path) = units::find(survey.fs, unit)? {
            findings.push(Finding::new(path, format!("masks {unit}")));
        }
        for Takeover { path, key } in drop_ins.takeovers(unit) {
            if !is_own(path) {
                findings.push(Finding::new(path, format!("sets {key} for {unit}")));
            }
        }
    }
    Ok(findings)
}

fn firewall(survey: &Survey) -> Outcome {
    survey.linux_only()?;
    let found = Firewalls::read(survey.fs)?;
    if !found.starts_firewalld && !found.starts_ufw {
        return Err(NotRun::skip("neither firewalld nor ufw is enabled"));
    }
    let port = survey.kubelet()?.text("port", "/port");
    let port = port.unwrap_or_else(|| "10250".into());
    let mut findings = Vec::new();
    for (name, starts, folders) in [
        ("firewalld", found.starts_firewalld, FIREWALLD_RULES),
        ("ufw", found.starts_ufw, UFW_RULES),
    ] {
        let mut rules = String::new();
        for folder in folders {
            for path in survey.fs.entries(folder)? {
                rules += &survey.fs.text(path)?.unwrap_or_default();
            }
        }
        let names_port = rules.contains(&port)
            || FIREWALLD_SERVICES
                .iter()
                .any(|service| rules.contains(service));
        if starts && !names_port {
            findings.push(Finding::new(
                name,
                format!("is enabled, and has no rule for port {port}"),
            ));
        }
    }
    Ok(findings)
}
