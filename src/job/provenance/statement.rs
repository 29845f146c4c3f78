//! The in-toto statement, whose predicate is SLSA provenance 1. It is not signed: cosign does that.

use anyhow::Result;
use nodebake_core::digest::Digest;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::baked::{Bake, BakedImage, last_name};
use super::recipe::Commit;

/// This names the meaning of the statement's parameters, which the manual gives.
const BUILD_TYPE: &str = "urn:nodebake:bake:v1";
const BUILDER: &str = "urn:nodebake";

/// The JSON pointer to the image's digest.
pub const IMAGE_DIGEST: &str = "/subject/0/digest/sha256";

/// The parts that grow with the Plan are structs, as a JSON `Value` would take kilobytes for each file.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Statement {
    #[serde(rename = "_type")]
    kind: String,
    predicate: Predicate,
    predicate_type: String,
    subject: Vec<Resource>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Predicate {
    build_definition: BuildDefinition,
    run_details: Map<String, Value>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct BuildDefinition {
    build_type: String,
    external_parameters: Map<String, Value>,
    resolved_dependencies: Vec<Resource>,
}

/// What in-toto calls a resource descriptor.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Resource {
    #[serde(skip_serializing_if = "Option::is_none")]
    annotations: Option<Annotations>,
    #[serde(skip_serializing_if = "Option::is_none")]
    digest: Option<DigestSet>,
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    uri: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Annotations {
    role: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    uncommitted_changes: Option<bool>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum DigestSet {
    Sha256(String),
    Sha512(String),
    GitCommit(String),
}

impl Statement {
    /// The statement of an image. It still needs [`Self::bind`].
    pub fn of(bake: &Bake, image: &BakedImage) -> Result<Self> {
        let recipe = image.recipe;
        let mut parameters = Map::new();
        let names: Vec<_> = recipe.files.iter().map(|file| &file.name).collect();
        parameters.insert("spec".into(), json!(names));
        parameters.insert("cluster".into(), json!(image.cluster));
        parameters.insert("node".into(), json!(image.name));
        for (option, values) in &recipe.options {
            parameters.insert((*option).into(), json!(values));
        }
        let builder = json!({"id": BUILDER, "version": {"nodebake": env!("CARGO_PKG_VERSION")}});
        let predicate = Predicate {
            build_definition: BuildDefinition {
                build_type: BUILD_TYPE.into(),
                external_parameters: parameters,
                resolved_dependencies: dependencies(bake, image)?,
            },
            run_details: Map::from_iter([
                ("builder".into(), builder),
                ("metadata".into(), json!({"finishedOn": bake.created})),
            ]),
        };
        Ok(Self {
            kind: "https://in-toto.io/Statement/v1".into(),
            predicate,
            predicate_type: "https://slsa.dev/provenance/v1".into(),
            subject: Vec::new(),
        })
    }

    /// Makes the statement one about the `image`, and gives it the digests of the other `documents`, so
    /// that one signature covers them all.
    pub fn bind(&mut self, image: (&str, &Digest), documents: &[(String, Digest)]) {
        let (name, digest) = image;
        self.subject = vec![Resource::new(name, Some(digest))];
        let byproducts: Vec<_> = documents
            .iter()
            .map(|(name, digest)| Resource::new(name, Some(digest)))
            .collect();
        let details = &mut self.predicate.run_details;
        details.insert("byproducts".into(), json!(byproducts));
    }

    /// Moves the statement's subject to its inputs, for an image that is exported from that subject.
    pub fn make_subject_an_input(&mut self) {
        let inputs = &mut self.predicate.build_definition.resolved_dependencies;
        let subjects = self.subject.drain(..);
        inputs.extend(subjects.map(|subject| subject.with_role("exportedFrom")));
    }
}

impl Resource {
    fn new(name: &str, digest: Option<&Digest>) -> Self {
        Self {
            name: Some(name.to_owned()),
            digest: digest.map(digest_set),
            ..Self::default()
        }
    }

    fn with_role(mut self, role: &str) -> Self {
        self.annotations = Some(Annotations {
            role: role.to_owned(),
            uncommitted_changes: None,
        });
        self
    }
}

fn dependencies(bake: &Bake, image: &BakedImage) -> Result<Vec<Resource>> {
    let recipe = image.recipe;
    let mut all: Vec<_> = recipe.commit.iter().map(commit).collect();
    for file in &recipe.files {
        let uri = format!("file:{}", file.name.replace(' ', "%20"));
        all.push(input("spec", &file.name, Some(&uri), file.digest.as_ref()));
    }
    let base = bake.base_of(image)?;
    let url = base.url.as_deref();
    all.push(input("base", &base.name, url, Some(&base.digest)));
    for download in image.downloads() {
        let name = last_name(&download.url);
        let digest = Some(&download.digest);
        all.push(input("download", &name, Some(&download.url), digest));
    }
    for file in bake.sources_of(image.plan)? {
        if file.url.is_none() {
            all.push(input("file", &file.name, None, Some(&file.digest)));
        }
    }
    Ok(all)
}

fn commit(commit: &Commit) -> Resource {
    Resource {
        annotations: Some(Annotations {
            role: "commit".into(),
            uncommitted_changes: Some(commit.has_changes),
        }),
        digest: Some(DigestSet::GitCommit(commit.id.clone())),
        name: None,
        uri: commit.repository.as_ref().map(|url| format!("git+{url}")),
    }
}

fn input(role: &str, name: &str, uri: Option<&str>, digest: Option<&Digest>) -> Resource {
    Resource {
        uri: uri.map(str::to_owned),
        ..Resource::new(name, digest).with_role(role)
    }
}

fn digest_set(digest: &Digest) -> DigestSet {
    let hex = digest.hex().to_owned();
    match digest.algorithm() {
        "sha512" => DigestSet::Sha512(hex),
        _ => DigestSet::Sha256(hex),
    }
}
