//! Works out how a change to the spec affects one node.

use std::collections::BTreeSet;

use anyhow::Result;
use nodebake_core::contents::{Base, Contents, Difference, Key};
use nodebake_core::report::Warning;
use nodebake_core::rootfs::ReadFs;

use super::lines::Comparer;
use super::reasons;
use super::report::{Change, Cost, Outcome};
use crate::node::Node;
use crate::node::state::ClusterHistory;
use crate::node::steps::PlannedNode;

/// A node under one version of the spec.
pub struct Side<'a> {
    pub planned: PlannedNode<'a>,
    /// The files of the node's base, without any earlier bake. This is `None` if no base is open.
    pub fs: Option<&'a dyn ReadFs>,
}

impl Side<'_> {
    fn contents(&self) -> Result<Contents<'_>> {
        let made = &BTreeSet::new();
        Contents::of_outline(&self.planned.outline, self.fs.map(|fs| Base { fs, made }))
    }
}

impl Comparer<'_> {
    /// Compares the two versions of a node. `memory` is the history that the state would hold once every old node was
    /// made.
    pub fn node(
        &self,
        old: Option<&Side>,
        new: Option<&Side>,
        memory: &ClusterHistory,
    ) -> Result<Outcome> {
        match (old, new) {
            (Some(old), Some(new)) => self.changed_node(old, new, memory),
            (None, Some(new)) => Ok(whole_node(
                "a node is added",
                &new.planned.node,
                Cost::Image,
            )),
            (Some(old), None) => Ok(Self::removed(&old.planned.node)),
            (None, None) => Ok(Outcome::default()),
        }
    }

    pub fn removed(node: &Node) -> Outcome {
        whole_node("a node is removed", node, Cost::Removal)
    }

    fn changed_node(&self, old: &Side, new: &Side, memory: &ClusterHistory) -> Result<Outcome> {
        let was = &old.planned;
        let is = &new.planned;
        let before = old.contents()?;
        let after = new.contents()?;
        let compared = self.compare(&before, &after)?;
        let not_compared = compared.not_compared;
        let mut changes: Vec<_> = new_warnings(was, is)
            .map(|line| Change::note(vec![line], None))
            .collect();
        let Some(mut cost) = compared.cost else {
            return Ok(Outcome {
                changes,
                not_compared,
                is_blocked: false,
            });
        };

        let refusals = Refusals::of(&is.node, memory);
        if !refusals.lines.is_empty() || !is.node.takes_updates() {
            cost = Cost::Image;
        }
        let certificates = reasons::certificate_lines(was, is)?;
        // A credential's new content is not listed, as another line already says that its certificate is issued again.
        let is_reissued_credential = |difference: &&Difference| {
            let is_at = |path: &nodebake_core::plan::ImagePath| {
                difference.key == Key::Path(after.real_path(path.as_str()).into())
            };
            let is_only_content = difference.items().count() == 2 && !difference.has_other_access();
            !certificates.is_empty() && is_only_content && is.outline.credentials.iter().any(is_at)
        };
        for difference in compared
            .differences
            .iter()
            .filter(|difference| !is_reissued_credential(difference))
        {
            let mut change = self.change(difference)?;
            let step = difference.items().find_map(|item| item.step.as_deref());
            change
                .lines
                .splice(0..0, reasons::rule_lines(was, is, step.unwrap_or_default()));
            changes.push(Change {
                cost: Some(cost),
                ..change
            });
        }
        let notes = [
            refusals.lines,
            reasons::release_lines(was, is),
            reasons::gate_lines(&was.node, &is.node),
            reasons::step_lines(was, is),
            certificates,
        ];
        let notes = notes.into_iter().filter(|lines| !lines.is_empty());
        changes.extend(notes.map(|lines| Change::note(lines, Some(cost))));
        Ok(Outcome {
            changes,
            not_compared,
            is_blocked: refusals.is_blocked,
        })
    }

    /// The note for a change after which the node cannot be planned.
    pub fn faults(old: &Node, new: &Node, error: &anyhow::Error) -> Change {
        let faults = nodebake_core::error::messages(error).into_iter();
        let faults = faults.map(|fault| format!("# invalid afterwards: {fault}"));
        Change::note(
            reasons::gate_lines(old, new)
                .into_iter()
                .chain(faults)
                .collect(),
            None,
        )
    }
}

fn new_warnings(was: &PlannedNode, is: &PlannedNode) -> impl Iterator<Item = String> {
    let is_new = |warning: &&Warning| {
        let is_same = |old: &Warning| old.cause == warning.cause && old.remedy == warning.remedy;
        !was.warnings.iter().any(is_same)
    };
    let warnings = is.warnings.iter().filter(is_new);
    let lines: BTreeSet<String> = warnings
        .map(|warning| format!("# new warning: {warning}"))
        .collect();
    lines.into_iter()
}

/// Why `update` would refuse a node.
#[derive(Default)]
struct Refusals {
    /// A line for each reason.
    lines: Vec<String>,
    /// Whether a running cluster cannot follow the change, so that a new image would not help either.
    is_blocked: bool,
}

impl Refusals {
    fn of(node: &Node, memory: &ClusterHistory) -> Self {
        if !node.takes_updates() {
            return Self::default();
        }
        let conflicts = memory.conflicts(node.cluster, [node]);
        let is_blocked = !conflicts.is_empty();
        let reasons = conflicts.into_iter().chain(memory.breaches(node));
        let lines = reasons.map(|reason| format!("# an update is refused: {reason}"));
        Self {
            lines: lines.collect(),
            is_blocked,
        }
    }
}

fn whole_node(title: &str, node: &Node, cost: Cost) -> Outcome {
    let roles: Vec<String> = node.spec.roles.iter().map(ToString::to_string).collect();
    let summary = format!(
        "# {}, with Kubernetes {} on {}/{}",
        roles.join(" and "),
        node.version,
        node.spec.os,
        node.arch
    );
    Outcome::from(Change {
        title: title.into(),
        lines: vec![summary],
        cost: Some(cost),
    })
}
