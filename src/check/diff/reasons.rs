//! Explains why a node's files differ, by the release table, the version rules, the gates of steps, and the
//! certificates.

use std::collections::BTreeSet;

use anyhow::Result;

use crate::node::pki;
use crate::node::steps::{Outcome, PlannedNode};
use crate::node::{Node, Upstream};
use crate::release::FeatureGate;

/// The feature gates whose default changes, and which the spec does not set.
pub fn gate_lines(old: &Node, new: &Node) -> Vec<String> {
    let line = |(name, _): (&str, _)| {
        let is = FeatureGate::find(name, new.version.minor)?;
        let was_on = FeatureGate::find(name, old.version.minor).is_some_and(|gate| gate.is_on);
        let is_set = new
            .cluster_settings()
            .feature_gates
            .keys()
            .any(|stated| &**stated == name);
        let now = if is.is_on { "on" } else { "off" };
        let lock = if is.is_locked { ", locked" } else { "" };
        (was_on != is.is_on && !is_set).then(|| {
            format!(
                "# feature gate {name} is now {now} by default ({}{lock})",
                is.stage
            )
        })
    };
    FeatureGate::table()
        .of(new.version.minor)
        .filter_map(line)
        .collect()
}

pub fn release_lines(old: &PlannedNode, new: &PlannedNode) -> Vec<String> {
    // Under kubeadm, any image may become a control-plane node.
    let has_etcd = [old, new]
        .iter()
        .all(|side| side.node.runs_etcd() || !side.node.cluster.has_static_bootstrap());
    let row = |PlannedNode { node, .. }: &PlannedNode| {
        let tag = |image: &str| image.rsplit(':').next().unwrap_or_default().to_owned();
        [
            ("Kubernetes", node.version.to_string()),
            ("release table: pause", node.release.pause.into()),
            (
                "release table: etcd",
                if has_etcd {
                    tag(&node.images.etcd)
                } else {
                    String::new()
                },
            ),
            ("release table: CoreDNS", tag(&node.images.coredns)),
            (
                "release table: scheduler API",
                node.release.scheduler_api.into(),
            ),
            (
                "release table: containerd",
                Upstream::Containerd.version(node),
            ),
            ("release table: runc", Upstream::Runc.version(node)),
        ]
    };
    let changed = row(old)
        .into_iter()
        .zip(row(new))
        .filter(|(was, is)| was != is);
    changed
        .map(|((what, was), (_, is))| format!("# {what} {was} -> {is}"))
        .collect()
}

pub fn step_lines(old: &PlannedNode, new: &PlannedNode) -> Vec<String> {
    let outcomes = old.steps.iter().zip(&new.steps);
    let changed = outcomes.filter(|(was, is)| was.ran != is.ran);
    let line = |(was, is @ Outcome { step, .. }): (&Outcome, &Outcome)| {
        if is.ran {
            format!(
                "# step {} is added: before, it {} (gate: {})",
                step.name,
                was.reason.replacen("needs", "lacked", 1),
                step.gate
            )
        } else {
            format!(
                "# step {} is removed: it {} (gate: {})",
                step.name, is.reason, step.gate
            )
        }
    };
    changed.map(line).collect()
}

pub fn certificate_lines(old: &PlannedNode, new: &PlannedNode) -> Result<Vec<String>> {
    let before = pki::requests(&old.node)?;
    let after = pki::requests(&new.node)?;
    let changed = after
        .iter()
        .filter(|(name, request)| before.get(*name).is_some_and(|old| old != *request));
    Ok(changed
        .map(|(name, _)| format!("# certificate {name} would be issued again"))
        .collect())
}

/// Returns a line for each version rule that the step uses, and that applies to only one of the two versions.
pub fn rule_lines(old: &PlannedNode, new: &PlannedNode, step: &str) -> BTreeSet<String> {
    let asked = [old, new]
        .into_iter()
        .filter_map(|side| side.steps.iter().find(|outcome| outcome.step.name == step))
        .flat_map(|outcome| &outcome.rules);
    let flipped = asked.filter(|rule| {
        rule.span.contains(old.node.version) != rule.span.contains(new.node.version)
    });
    let verb = |applies| {
        if applies {
            "now applies"
        } else {
            "no longer applies"
        }
    };
    flipped
        .map(|rule| {
            format!(
                "# gate {} {}: {}",
                rule.span,
                verb(rule.span.contains(new.node.version)),
                rule.effect
            )
        })
        .collect()
}
