//! The SBOM in SPDX 2.3.

use nodebake_core::digest::Digest;
use serde::Serialize;
use serde_json::{Value, json};

use super::component::{Component, Kind, Sbom, Source};

/// The JSON pointer to the image's digest. The image is the first package.
pub const IMAGE_DIGEST: &str = "/packages/0/checksums/0/checksumValue";
const DOCUMENT: &str = "SPDXRef-DOCUMENT";
const IMAGE: &str = "SPDXRef-Image";
const UNKNOWN: &str = "NOASSERTION";
const TOOL: &str = concat!("Tool: nodebake-", env!("CARGO_PKG_VERSION"));

#[derive(Serialize)]
struct Document<'a> {
    #[serde(flatten)]
    head: Value,
    packages: Vec<Package<'a>>,
    relationships: Vec<Relationship>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Package<'a> {
    #[serde(rename = "SPDXID")]
    id: String,
    name: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    version_info: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    primary_package_purpose: Option<&'static str>,
    /// syft and grype crash on a document whose first package has no supplier.
    supplier: &'static str,
    download_location: &'a str,
    files_analyzed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    package_file_name: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    checksums: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    source_info: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    external_refs: Vec<ExternalRef<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    annotations: Vec<Value>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ExternalRef<'a> {
    reference_category: &'static str,
    reference_type: &'static str,
    reference_locator: &'a str,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Relationship {
    spdx_element_id: String,
    relationship_type: &'static str,
    related_spdx_element: String,
}

pub fn of(sbom: &Sbom) -> impl Serialize {
    let image = Package {
        id: IMAGE.into(),
        name: sbom.name,
        version_info: Some(&sbom.version),
        primary_package_purpose: Some("FILE"),
        supplier: UNKNOWN,
        download_location: UNKNOWN,
        checksums: Some(checksums(&sbom.image_digest)),
        ..Package::default()
    };
    let mut head = json!({
        "spdxVersion": "SPDX-2.3",
        "dataLicense": "CC0-1.0",
        "SPDXID": DOCUMENT,
        "name": sbom.name,
        "documentNamespace": namespace(&sbom.image_digest),
        "creationInfo": {"created": sbom.created, "creators": [TOOL]},
    });
    if sbom.is_incomplete {
        let comment = json!({"comment": "Some of the image's software could not be listed."});
        nodebake_core::document::merge_patch(&mut head, &comment);
    }
    let mut document = Document {
        head,
        packages: vec![image],
        relationships: vec![relationship(DOCUMENT, "DESCRIBES", IMAGE)],
    };
    for component in &sbom.components {
        let id = document.add(component, IMAGE, sbom.created);
        for part in &component.parts {
            document.add(part, &id, sbom.created);
        }
    }
    document
}

/// Makes a document describe the same disk in a file with this digest.
pub fn set_image(document: &mut Value, digest: &Digest) {
    for (pointer, value) in [
        (IMAGE_DIGEST, digest.hex().to_owned()),
        ("/documentNamespace", namespace(digest)),
    ] {
        if let Some(place) = document.pointer_mut(pointer) {
            *place = value.into();
        }
    }
}

/// Each document needs a URI of its own, and the same bake must give the same document.
fn namespace(image: &Digest) -> String {
    format!("urn:nodebake:sbom:{image}")
}

impl<'a> Document<'a> {
    /// Adds a component that is part of `whole`, and returns the component's ID.
    fn add(&mut self, component: &'a Component, whole: &str, created: &str) -> String {
        // trivy tells what a package is by the start of its ID.
        let prefix = match component.kind {
            Kind::OperatingSystem => "OperatingSystem",
            Kind::Program => "Application",
            Kind::Library | Kind::Container | Kind::File => "Package",
        };
        let id = format!("SPDXRef-{prefix}-{}", self.packages.len());
        self.packages.push(package(component, id.clone(), created));
        (self.relationships).push(relationship(whole, "CONTAINS", &id));
        id
    }
}

fn relationship(from: &str, kind: &'static str, to: &str) -> Relationship {
    Relationship {
        spdx_element_id: from.to_owned(),
        relationship_type: kind,
        related_spdx_element: to.to_owned(),
    }
}

fn checksums(digest: &Digest) -> Value {
    let algorithm = digest.algorithm().to_uppercase();
    json!([{"algorithm": algorithm, "checksumValue": digest.hex()}])
}

fn package<'a>(component: &'a Component, id: String, created: &str) -> Package<'a> {
    let annotation = |(name, value): &(&str, String)| {
        json!({
            "annotationDate": created,
            "annotationType": "OTHER",
            "annotator": TOOL,
            "comment": format!("{name}: {value}"),
        })
    };
    let references = [
        ("PACKAGE-MANAGER", "purl", &component.purl),
        ("SECURITY", "cpe23Type", &component.cpe),
    ];
    let references = references.into_iter().filter_map(|(category, kind, text)| {
        Some(ExternalRef {
            reference_category: category,
            reference_type: kind,
            reference_locator: text.as_deref()?,
        })
    });
    Package {
        id,
        name: &component.name,
        version_info: component.version.as_deref(),
        primary_package_purpose: match component.kind {
            // The published schemas of SPDX 2.3 disagree on how this purpose is spelt.
            Kind::OperatingSystem => None,
            Kind::Library => Some("LIBRARY"),
            Kind::Program => Some("APPLICATION"),
            Kind::Container => Some("CONTAINER"),
            Kind::File => Some("FILE"),
        },
        supplier: UNKNOWN,
        download_location: component.url.as_deref().unwrap_or(UNKNOWN),
        files_analyzed: false,
        package_file_name: component.path.as_deref(),
        checksums: component.digest.as_ref().map(checksums),
        source_info: component.source.as_ref().map(source_info),
        external_refs: references.collect(),
        annotations: component.for_trivy.iter().map(annotation).collect(),
    }
}

/// trivy looks for exactly these words.
fn source_info(source: &Source) -> String {
    let epoch = source.epoch.map(|epoch| format!("{epoch}:"));
    let release = source.release.as_ref().map(|text| format!("-{text}"));
    format!(
        "built package from: {} {}{}{}",
        source.name,
        epoch.unwrap_or_default(),
        source.version,
        release.unwrap_or_default()
    )
}
