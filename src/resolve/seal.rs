//! The end of `resolve`: Outlines become Plans, each with its record.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Result, bail};
use rayon::prelude::*;

use super::SKIP;
use super::beneath::{self, Beneath};
use crate::cache::DigestCache;
use crate::facts::earlier;
use crate::node::{Maker, Node};
use crate::plan::{
    Action, Content, Digests, Entry, FileKind, Outline, Plan, Reference, Unresolved,
};
use crate::record::Record;
use crate::report::Reporter;
use crate::rootfs::ReadFs;
use crate::steps::Planned;

#[derive(Default)]
pub struct Resolved<'a> {
    pub nodes: Vec<Node<'a>>,
    /// One for each node.
    pub plans: Vec<Plan>,
    /// Takes an earlier bake out of the base.
    pub undo: Option<Plan>,
    /// Of every host file that is no secret.
    pub digests: Digests,
}

impl Resolved<'_> {
    /// Adds more nodes of the same base.
    pub fn append(&mut self, other: Self) {
        self.nodes.extend(other.nodes);
        self.plans.extend(other.plans);
        self.undo = self.undo.take().or(other.undo);
        self.digests.extend(other.digests);
    }

    /// Called after writing, this shows that the digests are of the bytes that were written.
    pub fn check_sources_unchanged(&self) -> Result<()> {
        let files: HashSet<_> = self.plans.iter().flat_map(Plan::host_files).collect();
        files.iter().try_for_each(|file| file.check_unchanged())
    }
}

/// Fails if anything but the record is still unresolved. What the steps that are `left_out` put in
/// the `base` in an earlier bake stays.
pub fn seal<'a>(
    planned: Vec<Planned<'a>>,
    base: Option<&dyn ReadFs>,
    left_out: impl Fn(&str) -> bool,
    cache: &DigestCache,
    report: &dyn Reporter,
) -> Result<Resolved<'a>> {
    let cancellation = report.cancellation();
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
    let digests = Digests::measure(files, cache, cancellation)?;
    let base = base.zip(planned.first().and_then(|it| it.node.base.known()));
    let earlier = base.and_then(|(_, facts)| facts.record.as_ref());
    let kept = earlier.map(|record| record.of_steps(&left_out));
    let record = |Planned { node, outline, .. }: &Planned| {
        Record::of(outline, &digests, versions(node, outline), kept.as_ref())
    };
    let mut records = planned
        .par_iter()
        .map(|it| Ok((record(it)?, Vec::new())))
        .collect::<Result<Vec<_>>>()?;
    let mut undo = None;
    if let Some((fs, facts)) = base {
        if let Some(going) = earlier.map(|record| record.of_steps(|step| !left_out(step))) {
            beneath::warn_of_emptied(&going, &planned, report);
            undo = Some(earlier::undo(fs, &going, facts.os)?);
        }
        let fs = &earlier::unbaked(fs, earlier, facts.os)?;
        let beneath = Beneath { fs, facts };
        for ((record, copies), Planned { outline, .. }) in records.iter_mut().zip(&planned) {
            cancellation.check()?;
            *copies = beneath.note(record, outline)?;
        }
        // The same bake again writes the same paths, and so changes nothing.
        undo = undo.filter(|_| records.iter().any(|(record, _)| Some(record) != earlier));
    }
    let sealed = planned.into_par_iter().zip(records).map(
        |(Planned { node, outline, .. }, (record, copies))| {
            with_record(outline, &record, copies).map(|plan| (node, plan))
        },
    );
    let (nodes, plans) = sealed.collect::<Result<_>>()?;
    Ok(Resolved {
        nodes,
        plans,
        undo,
        digests,
    })
}

fn with_record(
    Outline {
        mut plan,
        unresolved,
        ..
    }: Outline,
    record: &Record,
    copies: Vec<Action>,
) -> Result<Plan> {
    if let Some(file @ Unresolved { step, path, .. }) = unresolved.first() {
        plan.entries
            .extend(copies.into_iter().map(|action| Entry { step, action }));
        plan.entries
            .push(file.entry(path.clone(), Content::Bytes(record.to_text()?.into())));
    }
    Ok(plan)
}

/// A local program's version is known only where the spec states it.
pub fn versions(node: &Node, outline: &Outline) -> BTreeMap<String, String> {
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
