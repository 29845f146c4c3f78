//! The static pods of an image.

use std::path::{Path, PathBuf};

use anyhow::Result;
use nodebake_core::oci::normalize;
use nodebake_core::rootfs::ReadFs;
use serde_json::Value;

use super::kubelet::{Flag, flags};

/// A file in the manifest directory. The kubelet reads it whatever its extension.
pub struct Manifest {
    pub path: PathBuf,
    /// `NAMESPACE/NAME`, or `None` if the file is not a pod.
    pub pod: Option<String>,
    pub images: Vec<String>,
    /// The flags of the pod's first container, in order.
    pub flags: Vec<Flag>,
    /// The paths on the node that must exist for the pod to start.
    pub needs: Vec<PathBuf>,
}

impl Manifest {
    pub fn flag(&self, name: &str) -> Option<&str> {
        Some(&self.flags.iter().rfind(|flag| flag.name == name)?.value)
    }
}

pub fn read(fs: &dyn ReadFs, dir: &Path) -> Result<Vec<Manifest>> {
    let mut manifests = Vec::new();
    for path in fs.entries(dir)? {
        let is_hidden = path
            .file_name()
            .is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        if let Some(text) = fs.text(&path)?.filter(|_| !is_hidden) {
            let pod = nodebake_core::document::parse(&text, "").and_then(|tree| tree.typed(&[]));
            manifests.push(describe(path, &pod.unwrap_or(Value::Null)));
        }
    }
    Ok(manifests)
}

fn describe(path: PathBuf, pod: &Value) -> Manifest {
    let text = |value: &Value, pointer| {
        value
            .pointer(pointer)
            .and_then(Value::as_str)
            .map(str::to_owned)
    };
    let list = |pointer| {
        pod.pointer(pointer)
            .and_then(Value::as_array)
            .into_iter()
            .flatten()
    };
    let namespace = text(pod, "/metadata/namespace").unwrap_or_else(|| "default".into());
    let name = text(pod, "/metadata/name").filter(|_| text(pod, "/kind").as_deref() == Some("Pod"));
    let containers = list("/spec/initContainers").chain(list("/spec/containers"));
    let files = list("/spec/volumes")
        .filter(|volume| text(volume, "/hostPath/type").as_deref() == Some("File"));
    let words = list("/spec/containers/0/command").chain(list("/spec/containers/0/args"));
    let words: Vec<_> = words.filter_map(|word| text(word, "")).collect();
    Manifest {
        flags: flags(&words),
        path,
        pod: name.map(|name| format!("{namespace}/{name}")),
        images: containers
            .filter_map(|container| text(container, "/image"))
            .map(|image| normalize(&image))
            .collect(),
        needs: files
            .filter_map(|volume| text(volume, "/hostPath/path"))
            .map(PathBuf::from)
            .collect(),
    }
}
