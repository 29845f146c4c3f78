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
    /// The nodes' images, followed by any shared backing files.
    pub images: Vec<PathBuf>,
    /// The input artifact's other files, such as `efivars.fd`. They still belong to the input, so
    /// `destroy` leaves them.
    pub passed_on: Vec<PathBuf>,
    state: BTreeMap<&'static str, Value>,
}

impl Artifact {
    pub fn new(summary: &Summary, input: &Input, base: Option<&Path>) -> Self {
        let mut state = input.state.clone();
        state.retain(|key, _| matches!(*key, "diskSize" | "domainType"));
        state.insert("generated_data", Value::Map(input.generated_data()));
        match summary.disk_sizes.iter().collect::<Vec<_>>()[..] {
            [] | [None] => {}
            [Some(bytes)] => drop(state.insert("diskSize", format!("{}M", bytes >> 20).into())),
            // No one size describes images of several sizes.
            _ => drop(state.remove("diskSize")),
        }
        let mut nodes: Vec<_> = summary
            .outputs
            .iter()
            .map(|output| output.node.as_str())
            .collect();
        nodes.dedup();
        // With several nodes, no image is the artifact's main disk.
        if nodes.len() == 1
            && let Some(output) = summary.outputs.first()
        {
            state.extend(disk_keys(&output.path));
        }
        let images = summary.outputs.iter().map(|output| &output.path);
        let others = input
            .files
            .iter()
            .filter(|file| Some(file.as_path()) != base);
        Self {
            id: nodes.join(","),
            images: images.chain(&summary.shared).cloned().collect(),
            passed_on: others.cloned().collect(),
            state,
        }
    }

    pub fn answer(&self, call: &Message) -> Result<Value> {
        Ok(match call.method.as_str() {
            "Artifact.BuilderId" => BUILDER_ID.into(),
            "Artifact.Id" => self.id.as_str().into(),
            "Artifact.String" if self.images.is_empty() => "No node is in this shard".into(),
            "Artifact.String" => format!("Baked {}", list(&self.images)).into(),
            "Artifact.Files" => {
                let files = self.images.iter().chain(&self.passed_on);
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
        self.images
            .iter()
            .try_for_each(|file| match std::fs::remove_file(file) {
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
                other => other.with_context(|| format!("removing {}", file.display())),
            })
    }
}

/// Returns the state keys that describe the disk, with values like those of the qemu builder.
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
