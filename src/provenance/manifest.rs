//! The bake manifest: inputs, steps and files.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

use super::{Bake, BakedImage, file_name};
use crate::digest::Digest;
use crate::document::merge_patch;
use crate::plan::{Action, Description, Digests, Entry, HostFile, Plan};

pub const FORMAT_VERSION: u32 = 1;

pub fn of(bake: &Bake, image: &BakedImage) -> Result<Value> {
    let (node, plan) = (image.node, image.plan);
    // A file's folder belongs to the machine that baked it, and so is left out.
    let named = |name: &str, digest: &Digest, size: u64| json!({"name": name, "digest": digest, "size": size});
    let file = |path: &Path| {
        bake.measure_of(path)
            .map(|(digest, size)| named(&file_name(path), digest, *size))
    };
    let source = |it: &HostFile| {
        Ok(named(
            &plan.name_of(it),
            &bake.sources.of_file(it)?,
            it.size,
        ))
    };
    let sources = plan
        .actions()
        .filter(|action| !action.is_secret())
        .flat_map(Action::host_files);
    let sources: BTreeSet<_> = sources.collect();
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
            "files": sources.into_iter().map(source).collect::<Result<Vec<_>>>()?,
        },
        "steps": plan.steps(),
        "entries": plan.entries.iter().map(|entry| describe(plan, entry, bake.sources)).collect::<Result<Vec<_>>>()?,
    }))
}

/// A secret gets no digest, as a short one could be guessed from it.
fn describe(plan: &Plan, entry: &Entry, digests: &Digests) -> Result<Value> {
    let mut value = serde_json::to_value(Description::of(entry))?;
    let more = match &entry.action {
        action if action.is_secret() => json!({"detail": null}),
        Action::File { content, .. } => {
            json!({"detail": null, "digest": digests.of(content)?, "size": content.size()})
        }
        Action::Packages(files) => {
            json!({"detail": files.iter().map(|file| plan.name_of(file)).collect::<Vec<_>>().join(" ")})
        }
        _ => json!({}),
    };
    merge_patch(&mut value, &more);
    Ok(value)
}
