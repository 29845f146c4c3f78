use super::{assert_section_is_current, table};
use crate::node::needs::NEEDS;
use crate::node::steps;
use crate::release::{Component, RELEASES, Span, rules};

#[test]
fn the_steps_are_listed() {
    let rows = steps::all().map(|step| {
        [
            format!("`{}`", step.name),
            step.summary.into(),
            step.gate.to_string(),
            step.tags.join(", "),
        ]
    });
    assert_section_is_current(
        "steps.md",
        "steps",
        &table(["Step", "What it does", "Gate", "Tags"], rows),
    );
}

#[test]
fn the_rules_are_listed() {
    let rows = rules::ALL
        .iter()
        .map(|rule| [format!("`{}`", rule.span), rule.effect.into()]);
    assert_section_is_current("steps.md", "rules", &table(["Kubernetes", "Rule"], rows));
}

#[test]
fn the_needs_are_listed() {
    let rows = NEEDS.iter().map(|need| {
        let span = Some(need.span).filter(|span| *span != Span::ALL);
        let [debian, redhat] = need.packages.map(String::from);
        [
            need.thing.to_string(),
            need.nodes.description.to_owned()
                + &span.map(|span| format!(", `{span}`")).unwrap_or_default(),
            need.effect.to_owned() + if need.is_vital { " (refused)" } else { "" },
            debian,
            redhat,
        ]
    });
    let heading = [
        "Need",
        "Nodes",
        "Without it",
        "Debian family",
        "Red Hat family",
    ];
    assert_section_is_current("steps.md", "needs", &table(heading, rows));
}

#[test]
fn the_releases_are_listed() {
    let rows = RELEASES.iter().map(|release| {
        [
            &format!("1.{}", release.minor),
            release.pause,
            release.etcd,
            release.coredns,
            release.scheduler_api,
            release.containerd,
            release.runc,
            release.crictl,
            release.cni,
        ]
        .map(String::from)
    });
    assert_section_is_current(
        "steps.md",
        "releases",
        &table(
            [
                "Minor",
                "pause",
                "etcd",
                "CoreDNS",
                "Scheduler API",
                "containerd",
                "runc",
                "crictl",
                "CNI plugins",
            ],
            rows,
        ),
    );
}

#[test]
fn the_checked_minors_are_listed() {
    let rows = [("Checked", true), ("Read", false)].map(|(level, is_checked)| {
        let minors: Vec<String> = RELEASES
            .iter()
            .filter(|release| Component::Kubelet.flags().is_probed(release.minor) == is_checked)
            .map(|release| format!("1.{}", release.minor))
            .collect();
        [level.to_owned(), minors.join(", ")]
    });
    let text = table(["Level", "Kubernetes"], rows);
    assert_section_is_current("support.md", "minors", &text);
}

#[test]
fn no_two_steps_share_a_name() {
    let names: std::collections::BTreeSet<_> = steps::all().map(|step| step.name).collect();
    assert_eq!(names.len(), steps::all().count());
}
