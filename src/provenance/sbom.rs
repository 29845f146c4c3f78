//! The SBOM, in CycloneDX 1.5.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

use super::{Bake, BakedImage, file_name};
use crate::facts::packages::{Installed, Package};
use crate::oci::Archive;
use crate::plan::{Action, Content, Entry, HostFile, ImagePath, Plan};
use crate::steps;

/// The image archives of a whole bake, each read once: a gzipped one has to be unpacked for it.
pub struct Archives<'a>(BTreeMap<&'a Path, Archive>);

impl<'a> Archives<'a> {
    pub(super) fn read(images: &[BakedImage<'a>]) -> Result<Self> {
        let is_archive = |path: &ImagePath| {
            let name = path.names().next_back().unwrap_or_default();
            [".tar", ".tar.gz"].iter().any(|end| name.ends_with(end))
        };
        let files: BTreeSet<_> = (images.iter())
            .flat_map(|image| artifacts(image.plan))
            .filter(|(path, _)| is_archive(path))
            .map(|(_, file)| file.path.as_path())
            .collect();
        let read = |path| Ok((path, Archive::read(std::fs::File::open(path)?)?));
        files.into_iter().map(read).collect::<Result<_>>().map(Self)
    }
}

/// The binaries and image archives that a Plan places.
fn artifacts(plan: &Plan) -> impl Iterator<Item = (&ImagePath, &HostFile)> {
    let is_artifact = |entry: &&Entry| {
        steps::all().any(|step| step.name == entry.step && step.tags.contains(&steps::ARTIFACTS))
    };
    let entries = plan.entries.iter().filter(is_artifact);
    entries.filter_map(|entry| match &entry.action {
        Action::File {
            path,
            content: Content::Host(file),
            secret: false,
            ..
        } => Some((path, file)),
        _ => None,
    })
}

pub fn of(bake: &Bake, image: &BakedImage) -> Result<Value> {
    let unlisted = Installed::unlisted(image.node.spec.os);
    let (installed, digests) = (image.installed.unwrap_or(&unlisted), &bake.digests);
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
    let packages = (image.plan.actions()).filter(|action| matches!(action, Action::Packages(_)));
    for file in packages.flat_map(Action::host_files) {
        let name = file_name(&file.path);
        components.push(json!({"bom-ref": format!("package:{name}"), "type": "file", "name": name, "hashes": hashes(&digests.of(&file.path)?.0)}));
    }
    for (path, file) in artifacts(image.plan) {
        components.extend(artifact(bake, image, path, file)?);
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
            "timestamp": bake.created,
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
    bake: &Bake,
    image: &BakedImage,
    path: &ImagePath,
    file: &HostFile,
) -> Result<Vec<Value>> {
    let name = path.names().next_back().unwrap_or_default();
    let location = json!([{"name": "nodebake:path", "value": path}]);
    let Some(archive) = bake.archives.0.get(file.path.as_path()) else {
        let mut program = json!({"bom-ref": path, "type": "application", "name": name, "hashes": hashes(&bake.digests.of(&file.path)?.0), "properties": location});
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
    };
    let archive = archive
        .clone()
        .for_platform(image.node.spec.os, image.node.arch)?;
    let builds = archive.images.iter().flat_map(|image| {
        image
            .variants
            .iter()
            .map(|variant| (&image.name, &variant.id))
    });
    let container = |(name, id): (&String, &String)| json!({"bom-ref": format!("{name}#{id}"), "type": "container", "name": name, "version": id, "hashes": hashes(id), "properties": location});
    Ok(builds.map(container).collect())
}
