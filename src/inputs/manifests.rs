//! The user's Kubernetes manifests, read as kubectl reads them.

use std::collections::BTreeSet;

use anyhow::Result;
use serde_json::Value;
use serde_saphyr::{DuplicateKeyPolicy, NonFiniteFloatPolicy, UserMessageFormatter};

use crate::error::{Faults, bad_input, refuse};
use crate::oci::ImageName;
use crate::plan::Lines;
use crate::secrets::Secrecy;

pub const MAX_MANIFEST_MIB: u64 = 32;
/// etcd stores no larger value.
const MAX_OBJECT_KIB: usize = 1536;
const KUSTOMIZE: &str = "kustomize.config.k8s.io/";
const MAX_VALUES: usize = 2_000_000;

/// One file's worth of objects.
pub struct Addon {
    /// Part of its file's name on the node.
    pub name: String,
    pub manifest: Manifest,
    pub objects: Vec<Object>,
    /// The secrecy of the values that a chart was given.
    pub values: Secrecy,
    /// What it is made from, each with the digest that pins it.
    pub downloads: Lines,
}

pub enum Manifest {
    Text(String),
    /// It differs each time that it is rendered, so the state keeps one rendering under this key.
    Varying {
        key: String,
        text: String,
    },
    /// It has not been downloaded from here.
    Remote(String),
}

impl Manifest {
    /// The key and the text for the state to keep, if any.
    pub fn to_keep(&self) -> Option<(String, String)> {
        match self {
            Self::Varying { key, text } => Some((key.clone(), text.clone())),
            Self::Text(_) | Self::Remote(_) => None,
        }
    }
}

pub struct Object {
    /// The add-on, and the line on which the object's document starts.
    pub place: String,
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub namespace: Option<String>,
    /// The full names of those that it runs on Linux.
    pub images: BTreeSet<String>,
}

/// One document of a manifest.
pub struct Document<'a> {
    pub text: &'a str,
    pub value: Value,
    place: String,
}

/// `source` names the text in messages. Empty documents are left out.
pub fn documents<'a>(text: &'a str, source: &str) -> Result<Vec<Document<'a>>> {
    if text.trim_start().starts_with('{') {
        let values = serde_json::Deserializer::from_str(text).into_iter::<Value>();
        if let Ok(values) = values.collect::<Result<Vec<_>, _>>() {
            let document = |value| Document {
                text,
                value,
                place: source.to_owned(),
            };
            return Ok(values.into_iter().map(document).collect());
        }
    }
    let parse = |(line, text): (usize, &'a str)| {
        let value = yaml(text).map_err(|error| {
            let line = error
                .location()
                .map_or(line, |at| line + at.line() as usize - 1);
            let cause = error.render_with_formatter(&UserMessageFormatter);
            let hint = match text.contains("{{") {
                true => "; if it is a template of a Helm chart, name the chart as {chart: FOLDER}",
                false => "",
            };
            bad_input!("{source}:{line}: this is not valid YAML: {cause}{hint}")
        })?;
        Ok(Document {
            text,
            value,
            place: format!("{source}:{line}"),
        })
    };
    let mut documents = Faults::gather(split(text).into_iter().map(parse))?;
    documents.retain(|it| !it.value.is_null());
    Ok(documents)
}

/// At each line that starts with `---`, with the number of each part's first line.
fn split(text: &str) -> Vec<(usize, &str)> {
    let (mut parts, mut start, mut first, mut offset) = (Vec::new(), 0, 1, 0);
    for (index, line) in text.split_inclusive('\n').enumerate() {
        let rest = line.strip_prefix("---").map(str::trim);
        if rest.is_some_and(|it| it.is_empty() || it.starts_with('#')) {
            parts.extend(text.get(start..offset).map(|part| (first, part)));
            (start, first) = (offset + line.len(), index + 2);
        }
        offset += line.len();
    }
    parts.extend(text.get(start..).map(|part| (first, part)));
    parts
}

fn yaml(text: &str) -> Result<Value, serde_saphyr::Error> {
    let bytes = (MAX_MANIFEST_MIB << 20) as usize;
    let options = serde_saphyr::options! {
        // A snippet could show a secret from a neighbouring line.
        with_snippet: false,
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
        budget: serde_saphyr::budget! {
            max_depth: 128,
            max_nodes: MAX_VALUES,
            max_events: 2 * MAX_VALUES,
            max_total_scalar_bytes: bytes,
            max_total_comment_bytes: bytes,
            enforce_alias_anchor_ratio: false,
        },
    };
    serde_saphyr::from_str_with_options(text, options)
}

/// Refuses what kubectl would, as that keeps first boot retrying for ever.
pub fn objects(documents: &[Document]) -> Result<Vec<Object>> {
    let each = documents.iter().flat_map(|Document { value, place, .. }| {
        let items = value
            .get("items")
            .and_then(Value::as_array)
            .filter(|_| text(value, "/kind").is_some());
        let values = items.map_or(std::slice::from_ref(value), Vec::as_slice);
        values.iter().map(|it| object(it, value, place))
    });
    Faults::gather(each)
}

fn text<'a>(value: &'a Value, pointer: &str) -> Option<&'a str> {
    value.pointer(pointer)?.as_str().filter(|it| !it.is_empty())
}

/// An item of a list such as `RoleList` may leave its version and kind to the `document`.
fn object(value: &Value, document: &Value, place: &str) -> Result<Object> {
    let of_list = text(document, "/kind")
        .and_then(|it| it.strip_suffix("List"))
        .filter(|it| !it.is_empty());
    let api_version = text(value, "/apiVersion").or(of_list.and(text(document, "/apiVersion")));
    let kind = text(value, "/kind").or(of_list);
    let api_version = api_version.filter(|it| !it.starts_with(KUSTOMIZE));
    let (Some(api_version), Some(kind), Some(name)) =
        (api_version, kind, text(value, "/metadata/name"))
    else {
        refuse!("{place}: {}", likeness(value));
    };
    for section in ["labels", "annotations"] {
        let entries = value
            .pointer(&format!("/metadata/{section}"))
            .and_then(Value::as_object);
        if let Some((key, _)) = entries
            .into_iter()
            .flatten()
            .find(|it| it.1.is_number() || it.1.is_boolean())
        {
            refuse!(
                "{place}: {kind} {name}: the API takes only text in {section}; put the value of `{key}` in quotes"
            );
        }
    }
    if value.to_string().len() > MAX_OBJECT_KIB << 10 {
        refuse!(
            "{place}: {kind} {name} is larger than etcd's limit of {MAX_OBJECT_KIB} KiB; split it"
        );
    }
    Ok(Object {
        place: place.to_owned(),
        api_version: api_version.to_owned(),
        kind: kind.to_owned(),
        name: name.to_owned(),
        namespace: text(value, "/metadata/namespace").map(str::to_owned),
        images: images(value),
    })
}

/// What a document that is no object seems to be, and the remedy.
fn likeness(value: &Value) -> &'static str {
    let has = |key: &str| value.get(key).is_some();
    let is_status = |key: &str| key.len() == 3 && key.parse::<u16>().is_ok();
    let is_page = match value {
        Value::Object(map) => map.keys().any(|key| is_status(key)),
        Value::String(text) => text.starts_with('<') || text.to_lowercase().contains("not found"),
        _ => false,
    };
    let is_kustomization = text(value, "/apiVersion").is_some_and(|it| it.starts_with(KUSTOMIZE))
        || text(value, "/kind") == Some("Kustomization")
        || (!has("kind")
            && value
                .get("resources")
                .or(value.get("bases"))
                .is_some_and(Value::is_array));
    match value {
        _ if is_page => {
            "this is no manifest, and seems to be a web server's page or error; download it again, from the address of the raw file"
        }
        _ if is_kustomization => {
            "this seems to be a kustomization; name its folder as {kustomize: FOLDER}"
        }
        _ if has("kind") && has("apiVersion") => {
            "this object has no `metadata.name`, and only one with a name can be applied; give it one"
        }
        _ if has("apiVersion") && has("version") && has("name") => {
            "this seems to be a Helm chart's Chart.yaml; name its folder as {chart: FOLDER}"
        }
        _ if has("kind") || has("apiVersion") || has("metadata") => {
            "this object needs both `apiVersion` and `kind`; add the one that it lacks"
        }
        Value::Object(_) => {
            "this has no `apiVersion` and `kind`, and seems to be values for a Helm chart; name it in `valuesFiles`, beside `chart`"
        }
        _ => {
            "this is no Kubernetes object, which is a map with `apiVersion`, `kind` and `metadata`"
        }
    }
}

/// The full names of the images that a manifest's objects run.
pub fn images_in(manifest: &str) -> BTreeSet<String> {
    let documents = documents(manifest, "").unwrap_or_default();
    documents.iter().flat_map(|it| images(&it.value)).collect()
}

fn images(object: &Value) -> BTreeSet<String> {
    let (mut pending, mut images) = (vec![object], BTreeSet::new());
    while let Some(value) = pending.pop() {
        // Istio's `auto`, and the like, stand for an image that a webhook fills in.
        let image = text(value, "/image").filter(|it| *it != "auto");
        let image = image.filter(|it| value.get("name").is_some() || it.contains(['/', ':']));
        images.extend(image.and_then(|it| Some(it.parse::<ImageName>().ok()?.full())));
        match value {
            _ if text(value, "/nodeSelector/kubernetes.io~1os") == Some("windows") => {}
            _ if text(value, "/kind") == Some("CustomResourceDefinition") => {}
            Value::Array(items) => pending.extend(items),
            Value::Object(map) => pending.extend(map.values()),
            _ => {}
        }
    }
    images
}
