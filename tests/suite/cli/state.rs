//! These tests cover the state directory, `certs` and `kubeconfig`.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::process::Stdio;

use serde_json::Value;

use super::{CLUSTER, assert_has, render, rendered, with_settings};
use crate::support::Project;

pub fn state(project: &Project) -> Value {
    serde_json::from_str(&project.read(".nodebake/state.json")).unwrap()
}

/// The leaves that `work` issues.
fn issued_by(project: &Project, work: impl FnOnce()) -> BTreeSet<String> {
    let before = state(project);
    work();
    let after = state(project);
    assert_eq!(before["authorities"], after["authorities"]);
    let leaves = after["leaves"].as_object().unwrap().iter();
    leaves
        .filter(|(id, leaf)| before["leaves"][*id] != **leaf)
        .map(|(id, _)| id.clone())
        .collect()
}

#[test]
fn the_state_is_private_and_ignores_itself() {
    let project = rendered(&[]);
    let mode = |path| project.path(path).metadata().unwrap().mode() & 0o777;
    assert_eq!(
        (mode(".nodebake"), mode(".nodebake/state.json")),
        (0o700, 0o600)
    );
    assert_eq!(project.read(".nodebake/.gitignore"), "*\n");
}

#[test]
fn only_what_changed_is_issued_again() {
    let project = rendered(&[]);
    let issued = |settings: &[&str]| -> Vec<String> {
        issued_by(&project, || render(&project, settings))
            .into_iter()
            .collect()
    };
    assert!(issued(&[]).is_empty());
    assert_eq!(
        issued(&["nodes.w2.address=10.77.0.22"]),
        ["w2/kube-proxy", "w2/kubelet-server", "w2/node-w2"]
    );
    assert_eq!(
        issued(&["nodes.cp1.address=10.77.0.12"]),
        [
            "cp1/apiserver",
            "cp1/etcd-peer",
            "cp1/etcd-server",
            "cp1/kubelet-server"
        ]
    );
}

#[test]
fn an_expired_leaf_is_listed_and_renewed() {
    let project = rendered(&[]);
    let mut stored = state(&project);
    stored["leaves"]["w1/kube-proxy"]["expires"] = "2020-01-01T00:00:00Z".into();
    project.write(".nodebake/state.json", stored.to_string());
    let args = ["render", "-n", "w1", "--skip-tags", "artifacts", "-o", "w1"];
    assert_has(&project.ok(&["certs"]), &["2020-01-01T00:00:00Z"]);
    let renewed = issued_by(&project, || {
        drop(project.ok(&["certs", "renew", "--node", "w1", "--within", "30d"]))
    });
    assert_eq!(renewed.into_iter().collect::<Vec<_>>(), ["w1/kube-proxy"]);
    project.ok(&args);
    let all = issued_by(&project, || drop(project.ok(&["certs", "renew"])));
    assert_eq!(
        all.len(),
        state(&project)["leaves"].as_object().unwrap().len()
    );
}

#[test]
fn issued_state_serves_runs_that_may_not_write_it() {
    let project = Project::new(CLUSTER);
    let args = [
        "render",
        "--all",
        "--skip-tags",
        "artifacts",
        "--read-only-state",
        "--force",
        "-o",
        "out",
    ];
    assert_has(&project.refused(&args), &["no state here"]);
    assert_has(
        &project.refused(&["certs", "issue", "--require-state"]),
        &["no state here"],
    );
    assert_has(&project.refused(&["kubeconfig"]), &["no state here"]);
    assert!(!project.path(".nodebake").exists());
    project.ok(&["certs", "issue"]);
    project.ok(&args);
    assert_has(
        &project.ok(&["kubeconfig", "--read-only-state"]),
        &["https://10.77.0.11:6443", "client-key-data"],
    );
    assert_has(
        &project.refused(&with_settings(&args, &["nodes.w2.address=10.77.0.22"])),
        &["certs issue"],
    );
}

#[test]
fn processes_that_race_for_a_new_state_end_with_one_ca() {
    let project = Project::new(CLUSTER);
    let start = |index| {
        let name = format!("n{index}");
        let setting = format!("nodes.n{index}.address=10.77.1.{index}");
        let args = [
            "render",
            "-n",
            &name,
            "--set",
            &setting,
            "--skip-tags",
            "artifacts",
            "-o",
            &name,
        ];
        project
            .command(&args)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap()
    };
    for mut child in (1..=8).map(start).collect::<Vec<_>>() {
        assert!(child.wait().unwrap().success());
    }
    let stored = state(&project);
    for index in 1..=8 {
        assert_eq!(
            stored["authorities"]["ca"]["cert"],
            project.read(&format!("n{index}/etc/kubernetes/ssl/ca.pem"))
        );
        let leaf = project.read(&format!("n{index}/etc/kubernetes/ssl/node-n{index}.pem"));
        assert_eq!(
            stored["leaves"][format!("n{index}/node-n{index}")]["cert"],
            leaf
        );
    }
}

#[test]
fn a_damaged_or_newer_state_is_refused_and_kept() {
    let project = rendered(&[]);
    let good = project.read(".nodebake/state.json");
    for (text, cause) in [
        (good[..good.len() / 2].to_owned(), "damaged"),
        (
            good.replacen("\"version\": 3", "\"version\": 4", 1),
            "format 4",
        ),
    ] {
        project.write(".nodebake/state.json", &text);
        assert_has(
            &project.refused(&["certs", "issue"]),
            &["state.json", cause],
        );
        assert_eq!(project.read(".nodebake/state.json"), text);
    }
}
