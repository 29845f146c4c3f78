//! The user's Kubernetes manifests, and the objects in them.

use std::collections::BTreeSet;

use anyhow::Result;
use nodebake_core::document::manifest::{Document, documents, items, text};
use nodebake_core::error::{Faults, refuse};
use nodebake_core::oci::ImageName;
use nodebake_core::plan::Lines;
use nodebake_core::secrets::Secrecy;
use serde_json::Value;

use super::rendered::Rendered;
use crate::node::state::Generated;

/// The namespaces that every cluster has.
pub const BUILT_IN_NAMESPACES: [&str; 4] =
    ["default", "kube-node-lease", "kube-public", "kube-system"];
/// The size of the largest value that etcd stores.
const MAX_OBJECT_KIB: usize = 1536;
const KUSTOMIZE: &str = "kustomize.config.k8s.io/";

/// One file's worth of objects.
pub struct Addon {
    /// The name is part of the add-on's file name on the node.
    pub name: String,
    pub manifest: Manifest,
    pub objects: Vec<Object>,
    /// The secrecy of the values that a chart was given.
    pub values: Secrecy,
    /// The downloads that the add-on is made from, each with the digest that pins it.
    pub downloads: Lines,
    /// Whether this is the chart of `cluster.networkPlugin`, and not an item of `cluster.addons`.
    pub is_network_chart: bool,
}

pub enum Manifest {
    Text(String),
    Rendered(Rendered),
    /// The address of a manifest that has not been downloaded.
    Remote(String),
}

impl Addon {
    pub fn rendered(&self) -> Option<&Rendered> {
        match &self.manifest {
            Manifest::Rendered(rendered) => Some(rendered),
            Manifest::Text(_) | Manifest::Remote(_) => None,
        }
    }

    pub fn generated(&self) -> Option<&Generated> {
        self.rendered()?.generated.as_ref()
    }

    /// Whether the add-on's content is available, and does not still have to be downloaded.
    pub fn is_available(&self) -> bool {
        !matches!(self.manifest, Manifest::Remote(_))
    }

    /// The namespace in which one of its objects lands, if it is of a kind that has one.
    pub fn namespace_of<'a>(&'a self, object: &'a Object) -> &'a str {
        let of_chart = self
            .rendered()
            .and_then(|rendered| rendered.namespace.as_deref());
        object
            .namespace
            .as_deref()
            .or(of_chart)
            .unwrap_or("default")
    }
}

pub struct Object {
    /// The add-on, and the line on which the object's document starts.
    pub place: String,
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub namespace: Option<String>,
    /// The full names of the images that the object runs on Linux.
    pub images: BTreeSet<String>,
    pub value: Value,
}

impl Object {
    /// The text at a JSON pointer, unless it is empty.
    pub fn text(&self, pointer: &str) -> Option<&str> {
        text(&self.value, pointer)
    }

    /// The metadata and the spec of the pods that it is or makes.
    pub fn pod(&self) -> Option<&Value> {
        match self.kind.as_str() {
            "Pod" => Some(&self.value),
            "CronJob" => self.value.pointer("/spec/jobTemplate/spec/template"),
            "DaemonSet"
            | "Deployment"
            | "Job"
            | "ReplicaSet"
            | "ReplicationController"
            | "StatefulSet" => self.value.pointer("/spec/template"),
            _ => None,
        }
    }

    /// For a CustomResourceDefinition, each API version that it serves, alone and with its kind.
    pub fn defined_apis(&self) -> Vec<String> {
        let names = self.text("/spec/group").zip(self.text("/spec/names/kind"));
        let Some((group, kind)) = names.filter(|_| self.kind == "CustomResourceDefinition") else {
            return Vec::new();
        };
        let served =
            items(&self.value, "/spec/versions").filter(|version| version["served"] != false);
        let versions = served
            .filter_map(|version| text(version, "/name"))
            .chain(self.text("/spec/version"));
        versions
            .flat_map(|version| {
                [
                    format!("{group}/{version}"),
                    format!("{group}/{version}/{kind}"),
                ]
            })
            .collect()
    }
}

/// All the containers of a pod, of whatever kind.
pub fn containers(pod: &Value) -> impl Iterator<Item = &Value> + Clone {
    items(pod, "/spec/initContainers").chain(items(pod, "/spec/containers"))
}

/// Returns the objects in the documents. It refuses what kubectl would refuse, as first boot would
/// otherwise retry forever.
pub fn objects(documents: &[Document]) -> Result<Vec<Object>> {
    let each = documents.iter().flat_map(|Document { value, place, .. }| {
        let items = value
            .get("items")
            .and_then(Value::as_array)
            .filter(|_| text(value, "/kind").is_some());
        let values = items.map_or(std::slice::from_ref(value), Vec::as_slice);
        values.iter().map(|item| object(item, value, place))
    });
    Faults::gather(each)
}

/// Reads one object. An item of a list such as `RoleList` may leave its version and kind to the
/// `document`.
fn object(value: &Value, document: &Value, place: &str) -> Result<Object> {
    let of_list = text(document, "/kind")
        .and_then(|kind| kind.strip_suffix("List"))
        .filter(|kind| !kind.is_empty());
    let api_version = text(value, "/apiVersion").or(of_list.and(text(document, "/apiVersion")));
    let kind = text(value, "/kind").or(of_list);
    let api_version = api_version.filter(|version| !version.starts_with(KUSTOMIZE));
    let (Some(api_version), Some(kind), Some(name)) =
        (api_version, kind, text(value, "/metadata/name"))
    else {
        refuse!("{place}: {}", explain_non_object(value));
    };
    for section in ["labels", "annotations"] {
        let entries = value
            .pointer(&format!("/metadata/{section}"))
            .and_then(Value::as_object);
        if let Some((key, _)) = entries
            .into_iter()
            .flatten()
            .find(|(_, entry)| entry.is_number() || entry.is_boolean())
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
        value: value.clone(),
    })
}

/// Says what a document that is not a Kubernetes object seems to be, and gives the remedy.
fn explain_non_object(value: &Value) -> &'static str {
    let has = |key: &str| value.get(key).is_some();
    let is_status = |key: &str| key.len() == 3 && key.parse::<u16>().is_ok();
    let is_page = match value {
        Value::Object(map) => map.keys().any(|key| is_status(key)),
        Value::String(text) => text.starts_with('<') || text.to_lowercase().contains("not found"),
        _ => false,
    };
    let is_kustomization = text(value, "/apiVersion")
        .is_some_and(|version| version.starts_with(KUSTOMIZE))
        || text(value, "/kind") == Some("Kustomization")
        || (!has("kind")
            && value
                .get("resources")
                .or(value.get("bases"))
                .is_some_and(Value::is_array));
    match value {
        _ if is_page => {
            "this is not a manifest, and seems to be a web server's page or error; download it again, from the address of the raw file"
        }
        _ if is_kustomization => {
            "this seems to be a kustomization; name its folder as {kustomize: FOLDER}"
        }
        _ if has("kind") && has("apiVersion") => {
            "this object has no `metadata.name`, so it cannot be applied; give it a name"
        }
        _ if has("apiVersion") && has("version") && has("name") => {
            "this seems to be a Helm chart's Chart.yaml; name its folder as {chart: FOLDER}"
        }
        _ if has("kind") || has("apiVersion") || has("metadata") => {
            "this object needs both `apiVersion` and `kind`; add the missing one"
        }
        Value::Object(_) => {
            "this has no `apiVersion` and `kind`, and seems to be values for a Helm chart; name it in `valuesFiles`, beside `chart`"
        }
        _ => {
            "this is not a Kubernetes object, which is a map with `apiVersion`, `kind` and `metadata`"
        }
    }
}

/// The full names of the images that a manifest's objects run.
pub fn images_in(manifest: &str) -> BTreeSet<String> {
    let documents = documents(manifest, "").unwrap_or_default();
    documents
        .iter()
        .flat_map(|document| images(&document.value))
        .collect()
}

fn images(object: &Value) -> BTreeSet<String> {
    let mut pending = vec![object];
    let mut images = BTreeSet::new();
    while let Some(value) = pending.pop() {
        // Istio's `auto`, and the like, stand for an image that a webhook fills in.
        let image = text(value, "/image").filter(|image| *image != "auto");
        let image = image.filter(|image| value.get("name").is_some() || image.contains(['/', ':']));
        images.extend(image.and_then(|image| Some(image.parse::<ImageName>().ok()?.full())));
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
