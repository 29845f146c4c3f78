//! The SBOM, in CycloneDX 1.5.

use std::collections::BTreeMap;

use anyhow::Result;
use nodebake_core::digest::Digest;
use nodebake_core::facts::packages::{Installed, Package};
use nodebake_core::plan::{Action, FileKind, ImagePath, PackageFile};
use serde_json::{Value, json};

use super::baked::{Bake, BakedImage};
use crate::node::Upstream;

pub fn of(bake: &Bake, image: &BakedImage) -> Result<Value> {
    let unlisted = Installed::unlisted(image.node.spec.os);
    let installed = image.installed.unwrap_or(&unlisted);
    let mut components = vec![json!({
        "bom-ref": "base",
        "type": "operating-system",
        "name": installed.distribution,
        "version": installed.release,
        "hashes": hashes(&bake.measure_of(bake.base)?.0),
    })];
    components.extend(
        installed
            .packages
            .iter()
            .map(|package| self::package(package, &installed.distribution, &installed.release)),
    );
    components.extend(added_components(bake, image)?);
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
                "hashes": hashes(&bake.measure_of(image.path)?.0),
            },
        },
        "components": components.into_values().collect::<Vec<_>>(),
        "compositions": [{"aggregate": if installed.gap.is_some() { "incomplete" } else { "unknown" }, "assemblies": ["image"]}],
    }))
}

/// Lists the packages, programs and container images that the bake adds to the base.
fn added_components(bake: &Bake, image: &BakedImage) -> Result<Vec<Value>> {
    let mut components = Vec::new();
    let packages = (image.plan.actions()).filter(|action| matches!(action, Action::Packages(_)));
    for file in packages.flat_map(Action::host_files) {
        let name = image.plan.name_of(file);
        let mut component = json!({"bom-ref": format!("package:{name}"), "type": "file", "name": name, "hashes": hashes(&bake.sources.of_file(file)?)});
        if let Some(PackageFile { version, url, .. }) = image.plan.packages.get(&file.path) {
            let source = json!({"version": version, "externalReferences": [{"type": "distribution", "url": url}]});
            nodebake_core::document::merge_patch(&mut component, &source);
        }
        components.push(component);
    }
    for action in image.plan.actions() {
        if let Action::File {
            path,
            content,
            kind: FileKind::Program,
            ..
        } = action
        {
            components.push(program(image, path, &bake.sources.of(content)?));
        }
    }
    for (path, images) in &image.plan.archives {
        for (name, id) in images
            .iter()
            .flat_map(|archived| archived.ids.iter().map(|id| (&archived.name, id)))
        {
            components.push(json!({"bom-ref": format!("{name}#{id}"), "type": "container", "name": name, "version": id, "hashes": hashes(id), "properties": location(path)}));
        }
    }
    Ok(components)
}

pub fn hashes(digest: &Digest) -> Value {
    json!([{"alg": "SHA-256", "content": digest.hex()}])
}

fn package(package: &Package, distribution: &str, release: &str) -> Value {
    let Package {
        kind,
        name,
        version,
        epoch,
        arch,
        ..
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
    let escape = |byte: u8| {
        if byte.is_ascii_alphanumeric() || b".-_~:".contains(&byte) {
            char::from(byte).to_string()
        } else {
            format!("%{byte:02X}")
        }
    };
    text.bytes().map(escape).collect()
}

fn location(path: &ImagePath) -> Value {
    json!([{"name": "nodebake:path", "value": path}])
}

fn program(image: &BakedImage, path: &ImagePath, digest: &Digest) -> Value {
    let name = path.names().next_back().unwrap_or_default();
    let mut program = json!({"bom-ref": path, "type": "application", "name": name, "hashes": hashes(digest), "properties": location(path)});
    if Upstream::of(name) == Some(Upstream::Kubernetes) {
        let version = image.plan.releases.get(path).unwrap_or(image.node.version);
        let purl = format!(
            "pkg:golang/k8s.io/kubernetes@{}",
            purl_part(&version.to_string())
        );
        nodebake_core::document::merge_patch(
            &mut program,
            &json!({"version": version, "purl": purl}),
        );
    }
    program
}
