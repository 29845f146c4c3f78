//! The bake manifest: inputs, steps and files.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::Result;
use nodebake_core::digest::Digest;
use nodebake_core::plan::{Action, Description, Digests, Entry, HostFile, Plan};
use serde::Serialize;
use serde_json::{Value, json};

use super::baked::{Bake, BakedImage};
use crate::node::Node;
use crate::node::inputs::host::file_name;
use crate::node::provider::Platform;

pub const FORMAT_VERSION: u32 = 1;

/// The manifest's document. The parts that grow with the Plan are structs, as a JSON `Value` would
/// take kilobytes for each file.
#[derive(Serialize)]
struct Manifest<'a> {
    #[serde(flatten)]
    head: Value,
    inputs: Inputs,
    entries: Vec<Listed<'a>>,
}

#[derive(Serialize)]
struct Inputs {
    base: Named,
    files: Vec<Named>,
}

/// A file in the manifest. Its folder is specific to the machine that baked it, and so is left out.
#[derive(Serialize)]
struct Named {
    name: String,
    digest: Digest,
    size: u64,
}

#[derive(Serialize)]
struct Listed<'a> {
    #[serde(flatten)]
    description: Description<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    digest: Option<Digest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    size: Option<u64>,
    /// Whether the entry is a script that had the network, and so may have used inputs that are not listed.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    network: bool,
}

pub fn text(bake: &Bake, image: &BakedImage) -> Result<String> {
    let BakedImage { node, plan, .. } = *image;
    let file = |path: &Path| {
        let name = file_name(path);
        let (digest, size) = bake.measure_of(path)?.clone();
        Ok(Named { name, digest, size })
    };
    let source = |source: &HostFile| {
        Ok(Named {
            name: plan.name_of(source),
            digest: bake.sources.of_file(source)?,
            size: source.size,
        })
    };
    let sources = plan
        .actions()
        .filter(|action| !action.is_secret())
        .flat_map(Action::host_files);
    let sources: BTreeSet<_> = sources.collect();
    let platform = platform(bake, node);
    let head = json!({
        "version": FORMAT_VERSION,
        "nodebake": env!("CARGO_PKG_VERSION"),
        "created": bake.created,
        "node": {
            "cluster": node.cluster_settings().name,
            "name": node.name,
            "roles": node.spec.roles,
            "os": node.spec.os,
            "arch": node.arch,
            "kubernetesVersion": node.version,
            "bootstrap": node.cluster.spec.kubernetes.bootstrap,
        },
        "platform": platform,
        "output": file(image.path)?,
        "holdsSecrets": plan.holds_secrets(),
        "shared": bake.shared.iter().map(|layer| file(layer)).collect::<Result<Vec<_>>>()?,
        "steps": plan.steps(),
    });
    let inputs = Inputs {
        base: file(bake.base)?,
        files: sources.into_iter().map(source).collect::<Result<_>>()?,
    };
    let entries = plan
        .entries
        .iter()
        .map(|entry| describe(plan, entry, bake.sources));
    let entries = entries.collect::<Result<_>>()?;
    Ok(serde_json::to_string_pretty(&Manifest {
        head,
        inputs,
        entries,
    })? + "\n")
}

/// The name and tags under which the node's provider should list the image.
fn platform(bake: &Bake, node: &Node) -> Option<Value> {
    node.spec.provider.map(|provider| {
        let system = node
            .base
            .known()
            .map(|facts| (&*facts.installed.distribution, &*facts.installed.release));
        let (name, tags) = Platform::of(provider).labels(
            system.unwrap_or_default(),
            node.version.triple(),
            bake.seconds,
        );
        json!({"provider": provider, "name": name, "tags": BTreeMap::from_iter(tags)})
    })
}

/// Describes one entry of the Plan. A secret gets no digest, as a short secret could be guessed
/// from its digest.
fn describe<'a>(plan: &Plan, entry: &'a Entry, digests: &Digests) -> Result<Listed<'a>> {
    let mut description = Description::of(entry);
    let mut measure = None;
    match &entry.action {
        action if action.is_secret() => description.detail.clear(),
        Action::File { content, .. } => {
            description.detail.clear();
            measure = Some((digests.of(content)?, content.size()));
        }
        Action::Packages(files) | Action::Prepare { inputs: files, .. } => {
            let names: Vec<_> = files.iter().map(|file| plan.name_of(file)).collect();
            description.detail = names.join(" ");
        }
        _ => {}
    }
    let (digest, size) = measure.unzip();
    Ok(Listed {
        description,
        digest,
        size,
        network: entry.action.has_network(),
    })
}
