//! The bake manifest: inputs, steps and files.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

use super::{Bake, BakedImage, Digests, file_name};
use crate::digest::Digest;
use crate::document::merge_patch;
use crate::plan::{Action, Content, Description, Entry};

const FORMAT_VERSION: u32 = 1;

pub fn of(bake: &Bake, image: &BakedImage) -> Result<Value> {
    let (node, plan, digests) = (image.node, image.plan, &bake.digests);
    let file = |path: &Path| {
        let (digest, size) = digests.of(path)?;
        anyhow::Ok(
            json!({"name": file_name(path), "digest": format!("sha256:{digest}"), "size": size}),
        )
    };
    let sources = plan
        .actions()
        .filter(|action| !action.is_secret())
        .flat_map(Action::host_files);
    let sources: BTreeSet<_> = sources.map(|source| source.path.as_path()).collect();
    Ok(json!({
        "version": FORMAT_VERSION,
        "nodebake": env!("CARGO_PKG_VERSION"),
        "created": bake.created,
        "node": {
            "name": node.name,
            "roles": node.spec.roles,
            "os": node.spec.os,
            "arch": node.arch,
            "kubernetesVersion": node.version,
            "bootstrap": node.cluster.spec.kubernetes.bootstrap,
        },
        "output": file(image.path)?,
        "holdsSecrets": plan.holds_secrets(),
        "shared": bake.shared.iter().map(|layer| file(layer)).collect::<Result<Vec<_>>>()?,
        "inputs": {
            "base": file(bake.base)?,
            "files": sources.into_iter().map(file).collect::<Result<Vec<_>>>()?,
        },
        "steps": plan.steps(),
        "entries": plan.entries.iter().map(|entry| describe(entry, digests)).collect::<Result<Vec<_>>>()?,
    }))
}

/// A secret gets no digest, as a short one could be guessed from it.
fn describe(entry: &Entry, digests: &Digests) -> Result<Value> {
    let mut value = serde_json::to_value(Description::of(entry))?;
    let more = match &entry.action {
        Action::File { secret: true, .. } => json!({"detail": null}),
        Action::File { content, .. } => {
            let digest = match content {
                Content::Bytes(bytes) => Digest::of(bytes).hex().to_owned(),
                Content::Host(file) => digests.of(&file.path)?.0.clone(),
            };
            json!({"detail": null, "digest": format!("sha256:{digest}"), "size": content.size()})
        }
        Action::Packages(files) => {
            json!({"detail": files.iter().map(|file| file_name(&file.path)).collect::<Vec<_>>().join(" ")})
        }
        _ => json!({}),
    };
    merge_patch(&mut value, &more);
    Ok(value)
}
