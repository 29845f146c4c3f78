//! Checks that the image meets its platform's requirements.

use nodebake_core::facts::Equipment;
use nodebake_core::platform::OsFamily;

use super::{Check, Finding, NotRun, Outcome, Severity, Survey};
use crate::node::provider::Platform;

pub const CHECKS: &[Check] = &[Check {
    name: "provider",
    severity: Severity::Error,
    summary: "The image has its platform's guest programs and drivers, and cloud-init is on and reads that platform's data",
    remedy: "Bake with `provider` and the guestfs engine, on a base whose kernel is made for the platform",
    run: provider,
}];

fn provider(survey: &Survey) -> Outcome {
    survey.linux_only()?;
    let recorded = survey
        .record()?
        .and_then(|record| record.node.as_ref()?.provider);
    let provider = survey.provider.or(recorded);
    let platform = Platform::of(provider.ok_or(NotRun::skip("there is no provider"))?);
    let fs = survey.fs;
    let mut findings = Vec::new();
    if let Some(facts) = survey.facts.filter(|_| survey.has_artifacts) {
        let equipment = Equipment::read(fs)?;
        let family = facts.os_family.unwrap_or(OsFamily::Other);
        let lacks = platform
            .needs
            .iter()
            .filter(|need| need.is_for(facts.arch))
            .filter_map(|need| need.lack(&equipment, family));
        findings.extend(lacks.map(super::needs::finding));
    }
    let switch = "/etc/cloud/cloud-init.disabled";
    if fs.exists(switch)? {
        findings.push(Finding::new(switch, "it turns cloud-init off"));
    }
    let mut files = fs.entries("/etc/cloud/cloud.cfg.d")?;
    files.retain(|path| path.extension().is_some_and(|extension| extension == "cfg"));
    files.sort();
    for path in files
        .into_iter()
        .rev()
        .chain(["/etc/cloud/cloud.cfg".into()])
    {
        let settings: Option<serde_json::Value> = fs
            .text(&path)?
            .and_then(|text| serde_saphyr::from_str(&text).ok());
        let Some(listed) = settings
            .as_ref()
            .and_then(|settings| settings["datasource_list"].as_array())
        else {
            continue;
        };
        let needed = platform.data_sources.first();
        if let Some(name) = needed.filter(|name| listed.iter().all(|source| source != **name)) {
            findings.push(Finding::new(
                path.display(),
                format!("its datasource_list does not include {name}"),
            ));
        }
        break;
    }
    Ok(findings)
}
