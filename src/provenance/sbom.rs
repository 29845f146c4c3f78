//! The SBOM, in CycloneDX 1.5.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::{Value, json};

use super::packages::Package;
use super::{Bake, Digests, Image, file_name};
use crate::artifacts::ImageArchive;
use crate::plan::{Action, Content, HostFile, ImagePath};
use crate::steps;

pub fn of(bake: &Bake, image: &Image, digests: &Digests, created: &str) -> Result<Value> {
    let installed = &image.installed;
    let mut components = vec![json!({
        "bom-ref": "base",
        "type": "operating-system",
        "name": installed.distribution,
        "version": installed.release,
        "hashes": hashes(&digests.of(bake.base)?.0),
    })];
    components.extend(
        installed
            .packages
            .iter()
            .map(|package| self::package(package, &installed.distribution, &installed.release)),
    );
    for entry in &image.plan.entries {
        let is_artifact = steps::all()
            .any(|step| step.name == entry.step && step.tags.contains(&steps::ARTIFACTS));
        match &entry.action {
            Action::Packages(files) => {
                for file in files {
                    let name = file_name(&file.path);
                    components.push(json!({"bom-ref": format!("package:{name}"), "type": "file", "name": name, "hashes": hashes(&digests.of(&file.path)?.0)}));
                }
            }
            Action::File {
                path,
                content: Content::Host(file),
                secret: false,
                ..
            } if is_artifact => {
                components.extend(artifact(image, path, file, digests)?);
            }
            _ => {}
        }
    }
    // References must be unique, and one image may be in two archives.
    let components: BTreeMap<_, _> = components
        .into_iter()
        .map(|component| (component["bom-ref"].to_string(), component))
        .collect();
    Ok(json!({
        "bomFormat": "CycloneDX",
        "specVersion": "1.5",
        "version": 1,
        "metadata": {
            "timestamp": created,
            "tools": {"components": [{"type": "application", "name": "nodebake", "version": env!("CARGO_PKG_VERSION")}]},
            "component": {
                "bom-ref": "image",
                "type": "platform",
                "name": image.node.name,
                "version": image.node.version,
                "hashes": hashes(&digests.of(image.path)?.0),
            },
        },
        "components": components.into_values().collect::<Vec<_>>(),
        "compositions": [{"aggregate": if installed.gap.is_some() { "incomplete" } else { "unknown" }, "assemblies": ["image"]}],
    }))
}

fn hashes(sha256: &str) -> Value {
    json!([{"alg": "SHA-256", "content": sha256.trim_start_matches("sha256:")}])
}

fn package(package: &Package, distribution: &str, release: &str) -> Value {
    let Package {
        kind,
        name,
        version,
        epoch,
        arch,
    } = package;
    let epoch = epoch
        .map(|epoch| format!("&epoch={epoch}"))
        .unwrap_or_default();
    let [vendor, escaped_name, escaped_version, arch, distro] = [
        distribution,
        name,
        version,
        arch,
        &format!("{distribution}-{release}"),
    ]
    .map(purl_part);
    let purl = format!(
        "pkg:{kind}/{vendor}/{escaped_name}@{escaped_version}?arch={arch}&distro={distro}{epoch}"
    );
    json!({"bom-ref": purl, "type": "library", "name": name, "version": version, "purl": purl})
}

fn purl_part(text: &str) -> String {
    let escape = |byte: u8| match byte.is_ascii_alphanumeric() || b".-_~:".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    text.bytes().map(escape).collect()
}

fn artifact(
    image: &Image,
    path: &ImagePath,
    file: &HostFile,
    digests: &Digests,
) -> Result<Vec<Value>> {
    let name = path.names().next_back().unwrap_or_default();
    let location = json!([{"name": "nodebake:path", "value": path}]);
    if ![".tar", ".tar.gz"].iter().any(|end| name.ends_with(end)) {
        let mut program = json!({"bom-ref": path, "type": "application", "name": name, "hashes": hashes(&digests.of(&file.path)?.0), "properties": location});
        if name.starts_with("kube") {
            let purl = format!(
                "pkg:golang/k8s.io/kubernetes@{}",
                purl_part(&image.node.version.to_string())
            );
            crate::document::merge_patch(
                &mut program,
                &json!({"version": image.node.version, "purl": purl}),
            );
        }
        return Ok(vec![program]);
    }
    let archive =
        ImageArchive::read(&file.path)?.for_platform(image.node.spec.os, image.node.arch)?;
    let builds = archive.images.iter().flat_map(|image| {
        image
            .variants
            .iter()
            .map(|variant| (&image.name, &variant.id))
    });
    let container = |(name, id): (&String, &String)| json!({"bom-ref": format!("{name}#{id}"), "type": "container", "name": name, "version": id, "hashes": hashes(id), "properties": location});
    Ok(builds.map(container).collect())
}
