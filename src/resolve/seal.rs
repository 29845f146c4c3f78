//! The end of `resolve`: Outlines become Plans, each with its record.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Result, bail};
use rayon::prelude::*;

use super::SKIP;
use crate::node::{Maker, Node};
use crate::plan::{Action, Content, Digests, FileKind, Outline, Plan, Reference, Unresolved};
use crate::record::Record;
use crate::report::Cancellation;
use crate::steps::Planned;

pub struct Resolved<'a> {
    pub nodes: Vec<Node<'a>>,
    /// One for each node.
    pub plans: Vec<Plan>,
    /// Of every host file that is no secret.
    pub digests: Digests,
}

impl Resolved<'_> {
    /// Called after writing, this shows that the digests are of the bytes that were written.
    pub fn check_sources_unchanged(&self) -> Result<()> {
        let files: HashSet<_> = self.plans.iter().flat_map(Plan::host_files).collect();
        files.iter().try_for_each(|file| file.check_unchanged())
    }
}

/// Fails if anything but the record is still unresolved.
pub fn seal<'a>(planned: Vec<Planned<'a>>, cancellation: &Cancellation) -> Result<Resolved<'a>> {
    for Planned { node, outline, .. } in &planned {
        for file in &outline.unresolved {
            match &file.reference {
                Reference::Record => {}
                Reference::Program(name) => {
                    let message = format!(
                        "node {} needs `{name}`, which nodebake cannot download; name a folder that holds it, or {SKIP}",
                        node.name
                    );
                    return Err(node.cluster.spec.fault(&["artifacts", "binaries"], message));
                }
                other => bail!("{} still needs {other}", file.path),
            }
        }
    }
    let actions = planned.iter().flat_map(|it| it.outline.plan.actions());
    let files = actions
        .filter(|it| !it.is_secret())
        .flat_map(Action::host_files);
    let digests = Digests::measure(files, cancellation)?;
    let sealed = planned
        .into_par_iter()
        .map(|Planned { node, outline, .. }| {
            with_record(&node, outline, &digests).map(|plan| (node, plan))
        });
    let (nodes, plans) = sealed.collect::<Result<_>>()?;
    Ok(Resolved {
        nodes,
        plans,
        digests,
    })
}

fn with_record(node: &Node, outline: Outline, digests: &Digests) -> Result<Plan> {
    let earlier = node.base.known().and_then(|it| it.record.as_ref());
    let text = Record::of(&outline, digests, versions(node, &outline), earlier)?.to_text()?;
    let entry =
        |file: &Unresolved| file.entry(file.path.clone(), Content::Bytes(text.clone().into()));
    let mut plan = outline.plan;
    plan.entries.extend(outline.unresolved.iter().map(entry));
    Ok(plan)
}

/// A local program's version is known only where the spec states it.
fn versions(node: &Node, outline: &Outline) -> BTreeMap<String, String> {
    let programs = outline
        .plan
        .actions()
        .filter(|it| it.file_kind() == Some(FileKind::Program));
    let makers = programs.filter_map(|it| Maker::of(it.path()?.names().next_back()?));
    let known = makers.chain([Maker::Kubernetes]).filter_map(|maker| {
        let version = match maker {
            Maker::Containerd => node.containerd_version()?.bare().to_owned(),
            _ if maker == Maker::Kubernetes || maker.is_downloaded(node) => maker.version(node),
            _ => return None,
        };
        Some((maker.key().to_string(), version))
    });
    known
        .chain([("nodebake".into(), env!("CARGO_PKG_VERSION").into())])
        .collect()
}
