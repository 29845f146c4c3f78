//! Finds a static pod by its name, and reads its flags.

use serde_json::Value;

use crate::check::verify::outcome::NotRun;
use crate::check::verify::survey::{Manifest, Survey};

pub(super) fn pod<'a>(survey: &'a Survey, name: &str) -> Result<&'a Manifest, NotRun> {
    let mut pods = survey.manifests()?.iter();
    let is_named = |manifest: &&Manifest| {
        manifest
            .pod
            .as_deref()
            .and_then(|pod| pod.strip_prefix("kube-system/"))
            == Some(name)
    };
    pods.find(is_named)
        .ok_or_else(|| NotRun::Skipped(format!("the image has no pod {name}")))
}

/// Parses the file that a pod's flag names. The result is null if there is no such file.
pub(super) fn file_of(survey: &Survey, pod: &Manifest, flag: &str) -> Result<Value, NotRun> {
    let text = pod
        .flag(flag)
        .map(|path| survey.fs.text(path))
        .transpose()?
        .flatten();
    // A parse error is dropped, as its message could quote a key.
    Ok(text
        .and_then(|text| serde_saphyr::from_str(&text).ok())
        .unwrap_or_default())
}

pub(super) fn value_of(survey: &Survey, pod: &Manifest, flag: &str) -> Result<String, NotRun> {
    let own = pod
        .flags
        .iter()
        .filter(|given| given.name == flag)
        .map(|given| given.value.clone());
    Ok(match flag {
        "authorization-mode" if pod.flag("authorization-config").is_some() => {
            let config = file_of(survey, pod, "authorization-config")?;
            let authorizers = config["authorizers"].as_array().into_iter().flatten();
            let types = authorizers.filter_map(|authorizer| authorizer["type"].as_str());
            types.collect::<Vec<_>>().join(",")
        }
        "authorization-mode" => pod.flag(flag).unwrap_or("AlwaysAllow").into(),
        _ if flag.ends_with("-plugins") => own.collect::<Vec<_>>().join(","),
        _ => pod.flag(flag).unwrap_or_default().into(),
    })
}
