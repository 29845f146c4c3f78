//! Checks of static pods, and of the container images that they need.

use std::collections::HashMap;

use nodebake_core::oci::normalize;

use super::kubelet::containerd_setting;
use super::{Check, Finding, NotRun, Outcome, Severity, Survey};

pub const CHECKS: &[Check] = &[
    Check {
        name: "manifest-directory",
        severity: Severity::Error,
        summary: "The manifest directory holds only pods, each once, and no backup",
        remedy: "Move the file out: the kubelet runs every file there, whatever its name",
        run: directory,
    },
    Check {
        name: "pause-image",
        severity: Severity::Error,
        summary: "The runtime's pause image is preloaded",
        remedy: "Preload the pause image, or point the runtime at a preloaded one; pass `--skip pause-image` if nodes may pull it",
        run: pause,
    },
    Check {
        name: "manifest-images",
        severity: Severity::Warning,
        summary: "Each static pod's image is preloaded",
        remedy: "Unless the node can pull the image, add its archive to `artifacts.images`, or add `images` to `artifacts.download`, and bake again",
        run: images,
    },
];

fn directory(survey: &Survey) -> Outcome {
    const BACKUP_ENDS: [&str; 12] = [
        "~",
        "bak",
        "backup",
        ".old",
        ".orig",
        ".save",
        ".tmp",
        ".swp",
        ".rpmnew",
        ".rpmsave",
        ".dpkg-old",
        ".dpkg-dist",
    ];
    let mut findings = Vec::new();
    let mut first_of = HashMap::new();
    for manifest in survey.manifests()? {
        let path = manifest.path.display().to_string();
        let problem = match &manifest.pod {
            None => Some("is not a pod".to_owned()),
            Some(pod) => match first_of.entry(pod).or_insert(&manifest.path) {
                first if *first != &manifest.path => {
                    Some(format!("defines {pod}, as {} does", first.display()))
                }
                _ => BACKUP_ENDS
                    .iter()
                    .any(|end| path.ends_with(end))
                    .then(|| "is a backup".to_owned()),
            },
        };
        findings.extend(problem.map(|problem| Finding::new(&path, problem)));
    }
    Ok(findings)
}

fn pause(survey: &Survey) -> Outcome {
    let preloaded = survey.preloaded()?;
    let pointers = [
        "/plugins/io.containerd.grpc.v1.cri/sandbox_image",
        "/plugins/io.containerd.cri.v1.images/pinned_images/sandbox",
    ];
    let image = match survey.containerd() {
        Ok(configs) => {
            match containerd_setting(&configs, pointers).and_then(|image| image.as_str()) {
                Some(image) => image.to_owned(),
                None => {
                    return Ok(vec![Finding::new(
                        "containerd",
                        "names no pause image, so it will ask for its own default",
                    )]);
                }
            }
        }
        Err(NotRun::Skipped(_)) => {
            let flag = survey.kubelet()?.flag("pod-infra-container-image");
            flag.ok_or(NotRun::skip(
                "neither containerd nor the kubelet names the pause image",
            ))?
            .to_owned()
        }
        Err(broken) => return Err(broken),
    };
    Ok(Vec::from_iter(
        (!preloaded.has(&normalize(&image))?).then(|| Finding::new(image, "is not preloaded")),
    ))
}

fn images(survey: &Survey) -> Outcome {
    let preloaded = survey.preloaded()?;
    let mut findings = Vec::new();
    for manifest in survey.manifests()? {
        for image in &manifest.images {
            if !preloaded.has(image)? {
                findings.push(Finding::new(
                    image,
                    format!("is not preloaded, and {} runs it", manifest.path.display()),
                ));
            }
        }
    }
    Ok(findings)
}
