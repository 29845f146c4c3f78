//! The bake manifest: inputs, steps and files.

use std::collections::BTreeSet;

use anyhow::Result;
use nodebake_core::digest::Digest;
use nodebake_core::plan::{Action, Description, DownloadOrigin, Entry, Plan};
use serde::Serialize;
use serde_json::{Value, json};

use super::baked::{Bake, BakedImage, Named};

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
    downloads: BTreeSet<DownloadOrigin>,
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

pub fn of(bake: &Bake, image: &BakedImage) -> Result<impl Serialize> {
    let BakedImage { node, plan, .. } = *image;
    let created = time::OffsetDateTime::from_unix_timestamp(bake.seconds.try_into()?)?;
    let is_of_node = image.cluster.is_some();
    let platform = node.listing(plan, created).filter(|_| is_of_node);
    let head = json!({
        "version": FORMAT_VERSION,
        "nodebake": env!("CARGO_PKG_VERSION"),
        "created": bake.created,
        "node": {
            "cluster": image.cluster,
            "name": image.name,
            "roles": is_of_node.then_some(&node.spec.roles),
            "os": node.spec.os,
            "arch": node.arch,
            "kubernetesVersion": node.version,
            "bootstrap": node.cluster.spec.kubernetes.bootstrap,
        },
        "platform": platform,
        "firmware": image.firmware,
        "output": bake.named(image.path)?,
        "holdsSecrets": plan.holds_secrets(),
        "shared": bake.shared.iter().map(|layer| bake.named(layer)).collect::<Result<Vec<_>>>()?,
        "steps": plan.steps(),
    });
    let inputs = Inputs {
        base: bake.base_of(image)?,
        files: bake.sources_of(plan)?,
        downloads: image.downloads(),
    };
    let entries = plan.entries.iter().map(|entry| describe(bake, plan, entry));
    let entries = entries.collect::<Result<_>>()?;
    Ok(Manifest {
        head,
        inputs,
        entries,
    })
}

/// Describes one entry of the Plan. A secret gets no digest, as a short secret could be guessed
/// from its digest.
fn describe<'a>(bake: &Bake, plan: &Plan, entry: &'a Entry) -> Result<Listed<'a>> {
    let mut description = Description::of(entry);
    let mut measure = None;
    match &entry.action {
        action if action.is_secret() => description.detail.clear(),
        Action::File { content, .. } => {
            description.detail.clear();
            measure = Some((bake.sources.of(content)?, content.size()));
        }
        Action::Packages(files) | Action::Prepare { inputs: files, .. } => {
            let names = files.iter().map(|file| Ok(bake.source(plan, file)?.name));
            description.detail = names.collect::<Result<Vec<_>>>()?.join(" ");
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
