//! The baked images, as the artifact that later post-processors read.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use nodebake_disk::outputs::DiskFormat;
use nodebake_packer_protocol::rpc::{Message, Value};

use super::input::{BUILDER_ID, Input, list};
use crate::job::Summary;

pub struct Artifact {
    id: String,
    /// The nodes' images, then any that they lie over.
    pub own: Vec<PathBuf>,
    /// The input's other files, such as `efivars.fd`. They stay the input's.
    pub passed_on: Vec<PathBuf>,
    state: BTreeMap<&'static str, Value>,
}

impl Artifact {
    pub fn new(summary: &Summary, input: &Input, base: &Path, size: Option<u64>) -> Self {
        let mut state = input.state.clone();
        state.retain(|key, _| matches!(*key, "diskSize" | "domainType"));
        state.insert("generated_data", Value::Map(input.generated_data()));
        state.extend(size.map(|bytes| ("diskSize", format!("{}M", bytes >> 20).into())));
        let mut nodes: Vec<_> = summary
            .outputs
            .iter()
            .map(|output| output.node.as_str())
            .collect();
        nodes.dedup();
        // Among several nodes none is the main disk.
        if let Some(output) = summary.outputs.first().filter(|_| nodes.len() == 1) {
            state.extend(disk_keys(&output.path));
        }
        let images = summary.outputs.iter().map(|output| &output.path);
        let others = input.files.iter().filter(|file| *file != base);
        Self {
            id: nodes.join(","),
            own: images.chain(&summary.shared).cloned().collect(),
            passed_on: others.cloned().collect(),
            state,
        }
    }

    pub fn answer(&self, call: &Message) -> Result<Value> {
        Ok(match call.method.as_str() {
            "Artifact.BuilderId" => BUILDER_ID.into(),
            "Artifact.Id" => self.id.as_str().into(),
            "Artifact.String" if self.own.is_empty() => "No node is in this shard".into(),
            "Artifact.String" => format!("Baked {}", list(&self.own)).into(),
            "Artifact.Files" => {
                let files = self.own.iter().chain(&self.passed_on);
                Value::Array(files.map(|file| file.to_string_lossy().into()).collect())
            }
            "Artifact.State" => {
                let value = call.body.as_str().and_then(|key| self.state.get(key));
                value.cloned().unwrap_or(Value::Nil)
            }
            "Artifact.Destroy" => self.destroy().map(|()| Value::Nil)?,
            method => bail!("nodebake did not expect the call {method}"),
        })
    }

    fn destroy(&self) -> Result<()> {
        self.own
            .iter()
            .try_for_each(|file| match std::fs::remove_file(file) {
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
                other => other.with_context(|| format!("removing {}", file.display())),
            })
    }
}

/// These values are set as the qemu builder sets them.
fn disk_keys(image: &Path) -> [(&'static str, Value); 3] {
    let name = image.file_name().unwrap_or_default().to_string_lossy();
    let format = DiskFormat::of(image).map_or("", |format| format.name);
    let paths = Value::Array(vec![image.to_string_lossy().into()]);
    [
        ("diskName", name.into()),
        ("diskType", format.into()),
        ("diskPaths", paths),
    ]
}
