//! These tests cover how nodebake reports warnings and errors.

use std::fs;

use serde_json::Value;

use super::{RENDER, project, render};
use crate::cli::assert_has;
use crate::support::{Project, repository};

const DOUBTFUL: &str = "defaults: {kubelet: {config: {maxPod: 1}}}";

#[test]
fn all_the_errors_of_a_spec_come_in_one_run() {
    let project = project(
        "v1.34.3",
        "  w2:
    address: 10.77.0.22
    taints: [bad, 'a:NoSchedule', worse]
    labels: {a/b/c: ''}
    files:
      - {path: relative, content: a}
      - {path: /a, contnet: a}
      - {path: /b, source: missing}
cluster: {apiPort: 2379, dnsDomian: a, addons: [absent.yaml]}
defaults:
  runtime: contained
  kubelet:
    config: {maxPods: many}
    extraArgs: {network-plugin: cni}",
    );
    let refusal = project.refused(&RENDER);
    let errors = [
        "8: nodes.w2.taints[0]",
        "8: nodes.w2.taints[2]",
        "9: nodes.w2.labels",
        "11: nodes.w2.files[0].path",
        "12: nodes.w2.files[1].contnet",
        "13: nodes.w2.files[",
        "14: cluster.apiPort",
        "14: cluster.dnsDomian",
        "14: cluster.addons[0]",
        "16: defaults.runtime",
        "18: defaults.kubelet.config.maxPods",
        "19: defaults.kubelet.extraArgs.network-plugin",
    ];
    for error in errors {
        assert_has(&refusal, &[&format!("error: nodebake.yaml:{error}")]);
    }
    assert_eq!(refusal.lines().count(), errors.len(), "{refusal}");
}

#[test]
fn a_warning_is_in_json_once_with_its_place_and_remedy() {
    let project = project("v1.34.3", DOUBTFUL);
    for args in [
        &["plan", "--json"][..],
        &[&RENDER[..], &["--json"]].concat(),
    ] {
        let result: Value = serde_json::from_str(&project.ok(args)).unwrap();
        let [warning] = &result["warnings"].as_array().unwrap()[..] else {
            panic!("{}", result["warnings"]);
        };
        assert_eq!(
            warning["place"],
            "nodebake.yaml:6: defaults.kubelet.config.maxPod"
        );
        assert_eq!(warning["remedy"], "did you mean `maxPods`?");
        assert_has(warning["cause"].as_str().unwrap(), &["no effect"]);
    }
}

#[test]
fn strict_fails_before_anything_is_stored_or_published() {
    let project = project("v1.34.3", DOUBTFUL);
    for args in [&RENDER[..], &["plan"]] {
        let refusal = project.refused(&[args, &["--strict"]].concat());
        assert_has(
            &refusal,
            &["warning: ", "--strict is set, and there is a warning"],
        );
    }
    assert_eq!(fs::read_dir(project.root()).unwrap().count(), 1);

    // This warning comes only while the output is written.
    let project = super::project("v1.34.3", "defaults: {kubelet: {readers: [metrics]}}");
    project.refused(&[&RENDER[..], &["--strict"]].concat());
    assert!(!project.path("out").exists());
    assert_eq!(render(&project).code, Some(0));
}

#[test]
fn a_default_spec_of_each_minor_passes_strict() {
    for minor in 17..=37 {
        for bootstrap in ["static", "kubeadm"] {
            let project = project(&format!("v1.{minor}.0"), "  pool: {}");
            let bootstrap = format!("kubernetes.bootstrap={bootstrap}");
            for args in [&RENDER[..], &["plan"]] {
                project.ok(&[args, &["--strict", "--set", &bootstrap]].concat());
            }
        }
    }
}

#[test]
fn every_example_and_starter_passes_strict() {
    let project = Project::empty();
    let mut specs = vec![vec![
        "-f".to_owned(),
        repository("packer/nodebake.yaml").display().to_string(),
    ]];
    for example in fs::read_dir(repository("examples")).unwrap() {
        let folder = example.unwrap().path();
        if let Ok(sites) = fs::read_dir(folder.join("sites")) {
            specs.extend(
                sites.map(|site| vec!["-f".to_owned(), site.unwrap().path().display().to_string()]),
            );
            continue;
        }
        let (option, file) = match folder.join("hosts.ini").exists() {
            true => ("-i", "hosts.ini"),
            false => ("-f", "nodebake.yaml"),
        };
        specs.push(vec![
            option.to_owned(),
            folder.join(file).display().to_string(),
        ]);
    }
    for bootstrap in ["static", "kubeadm"] {
        project.ok(&["init", "--bootstrap", bootstrap, "-f", bootstrap]);
        specs.push(vec!["-f".to_owned(), bootstrap.to_owned()]);
    }
    assert!(specs.len() > 8);
    for spec in specs {
        project.ok(&[
            "plan",
            "--strict",
            "--skip-tags=artifacts",
            "--state=none",
            &spec[0],
            &spec[1],
        ]);
    }
}
