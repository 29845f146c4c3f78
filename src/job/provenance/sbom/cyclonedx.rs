//! The SBOM in CycloneDX 1.5.

use nodebake_core::digest::Digest;
use serde::Serialize;
use serde_json::{Value, json};

use super::component::{Component, Kind, Sbom};

/// The JSON pointer to the image's digest.
pub const IMAGE_DIGEST: &str = "/metadata/component/hashes/0/content";

/// The parts that grow with the image are structs, as a JSON `Value` would take kilobytes for each
/// module.
#[derive(Serialize)]
struct Document<'a> {
    #[serde(flatten)]
    head: Value,
    components: Vec<Written<'a>>,
    dependencies: Vec<Dependency<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Written<'a> {
    #[serde(rename = "bom-ref")]
    id: &'a str,
    #[serde(rename = "type")]
    kind: &'static str,
    name: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    version: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    purl: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cpe: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    hashes: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    external_references: Option<Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    properties: Vec<Property>,
}

#[derive(Serialize)]
struct Property {
    name: String,
    value: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Dependency<'a> {
    #[serde(rename = "ref")]
    id: &'a str,
    depends_on: Vec<&'a str>,
}

pub fn of(sbom: &Sbom) -> impl Serialize {
    let tool =
        json!({"type": "application", "name": "nodebake", "version": env!("CARGO_PKG_VERSION")});
    let completeness = if sbom.is_incomplete {
        "incomplete"
    } else {
        "unknown"
    };
    let head = json!({
        "bomFormat": "CycloneDX",
        "specVersion": "1.5",
        "version": 1,
        "metadata": {
            "timestamp": sbom.created,
            "tools": {"components": [tool]},
            "component": {
                "bom-ref": "image",
                "type": "platform",
                "name": sbom.name,
                "version": sbom.version,
                "hashes": hashes(&sbom.image_digest),
            },
        },
        "compositions": [{"aggregate": completeness, "assemblies": ["image"]}],
    });
    let mut dependencies = vec![dependency("image", &sbom.components)];
    let wholes = (sbom.components.iter()).filter(|component| !component.parts.is_empty());
    dependencies.extend(wholes.map(|whole| dependency(&whole.id, &whole.parts)));
    Document {
        head,
        components: sbom.all().map(written).collect(),
        dependencies,
    }
}

/// Makes a document describe the same disk in a file with this digest.
pub fn set_image(document: &mut Value, digest: &Digest) {
    let changes = json!({"metadata": {"component": {"hashes": hashes(digest)}}});
    nodebake_core::document::merge_patch(document, &changes);
}

fn hashes(digest: &Digest) -> Value {
    let algorithm = digest.algorithm().replace("sha", "SHA-");
    json!([{"alg": algorithm, "content": digest.hex()}])
}

fn dependency<'a>(id: &'a str, parts: &'a [Component]) -> Dependency<'a> {
    let depends_on = parts.iter().map(|part| part.id.as_str()).collect();
    Dependency { id, depends_on }
}

fn written(component: &Component) -> Written<'_> {
    let download = |url| json!([{"type": "distribution", "url": url}]);
    Written {
        id: &component.id,
        kind: match component.kind {
            Kind::OperatingSystem => "operating-system",
            Kind::Library => "library",
            Kind::Program => "application",
            Kind::Container => "container",
            Kind::File => "file",
        },
        name: &component.name,
        version: component.version.as_deref(),
        purl: component.purl.as_deref(),
        cpe: component.cpe.as_deref(),
        hashes: component.digest.as_ref().map(hashes),
        external_references: component.url.as_deref().map(download),
        properties: properties(component),
    }
}

fn properties(component: &Component) -> Vec<Property> {
    let mut for_trivy = component.for_trivy.clone();
    if let Some(source) = &component.source {
        for_trivy.push(("SrcName", source.name.clone()));
        for_trivy.extend(source.epoch.map(|epoch| ("SrcEpoch", epoch.to_string())));
        for_trivy.push(("SrcVersion", source.version.clone()));
        for_trivy.extend(source.release.clone().map(|text| ("SrcRelease", text)));
    }
    let for_trivy = for_trivy.into_iter().map(|(name, value)| Property {
        name: format!("aquasecurity:trivy:{name}"),
        value,
    });
    let path = component.path.clone().map(|path| ("nodebake:path", path));
    let others = path.into_iter().chain(component.properties.clone());
    let others = others.map(|(name, value)| Property {
        name: name.to_owned(),
        value,
    });
    others.chain(for_trivy).collect()
}
