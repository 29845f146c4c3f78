//! The real components of each release judge what nodebake renders for it.

mod differential;
mod draws;
mod features;
pub mod judge;
pub mod launch;
mod listed;
mod machine;
mod pairs;
mod shapes;
mod trial;

use std::fs;

use serde_json::Value;

use crate::support::lab::MINORS;
use crate::support::{Project, rehearsal};
use judge::{judge, written_config};
use launch::Launch;

fn launch(project: &Project, component: &str) -> Launch {
    let mut all = Launch::all(&project.path("out/cp1")).into_iter();
    all.find(|launch| launch.component == component).unwrap()
}

/// Returns what the minor's components refuse, over all shapes.
fn refusals(number: u32) -> Vec<String> {
    let minor = format!("1.{number}");
    let mut refused = Vec::new();
    let mut judged = 0;
    for shape in shapes::ALL.iter().filter(|shape| shape.since <= number) {
        let project = shape.render(&minor);
        for node in fs::read_dir(project.path("out")).unwrap() {
            let node = node.unwrap();
            let launches = Launch::all(&node.path());
            let expected = if node.file_name() == "cp1" { 5 } else { 2 };
            assert_eq!(launches.len(), expected, "components of {node:?}");
            rehearsal::part(|| {
                for launch in launches {
                    judged += 1;
                    if let Err(output) = judge(&minor, &launch) {
                        let component = launch.component;
                        let node = node.file_name();
                        refused.push(format!(
                            "== {component} {minor} refuses {node:?} of '{}':\n{output}",
                            shape.name
                        ));
                    }
                }
            });
        }
    }
    rehearsal::part(|| check_cross_zone_volumes(&minor));
    if !rehearsal::is_on() {
        println!("{minor}: {judged} judged, {} refused", refused.len());
    }
    refused
}

/// The scheduler ignores a misspelt name among the disabled plugins, so this asks it which plugins are still enabled.
fn check_cross_zone_volumes(minor: &str) {
    let project = shapes::CROSS_ZONE.render(minor);
    if minor == "1.17" {
        let policy = project.read("out/cp1/etc/kubernetes/kube-scheduler-policy.yaml");
        assert!(policy.contains("NoDiskConflict") && !policy.contains("NoVolumeZoneConflict"));
        return;
    }
    // 1.18 prints only what it was given, not the defaults.
    let expected_by_default = minor != "1.18";
    for (project, expected) in [
        (shapes::PLAIN.render(minor), expected_by_default),
        (project, false),
    ] {
        let text = written_config(minor, &launch(&project, "kube-scheduler"));
        let config: Value = serde_saphyr::from_str(&text).unwrap();
        let plugins = &config["profiles"][0]["plugins"];
        let enabled = ["filter", "multiPoint"]
            .iter()
            .filter_map(|point| plugins[point]["enabled"].as_array())
            .flatten()
            .any(|plugin| plugin["name"] == "VolumeZone");
        assert_eq!(enabled, expected, "VolumeZone on {minor}:\n{text}");
    }
}

#[track_caller]
fn assert_accepted(minors: &[u32]) {
    let refused: Vec<_> = minors.iter().flat_map(|minor| refusals(*minor)).collect();
    assert!(refused.is_empty(), "{}", refused.join("\n\n"));
}

#[test(needs = [judge::NEEDS, Minors(&[22])])]
fn accepted_by_1_22() {
    assert_accepted(&[22]);
}

#[test(needs = [judge::NEEDS, Minors(&[24])])]
fn accepted_by_1_24() {
    assert_accepted(&[24]);
}

#[test(needs = [judge::NEEDS, Minors(&[34])])]
fn accepted_by_1_34() {
    assert_accepted(&[34]);
}

#[test(tier = Matrix, needs = [judge::NEEDS, FullRun(&[Minors(&MINORS)])])]
fn every_minor() {
    assert_accepted(&MINORS);
}

#[test(needs = [judge::NEEDS, Minors(&[34])])]
fn the_judge_refuses_a_bad_flag() {
    let project = shapes::PLAIN.render("1.34");
    for mut launch in Launch::all(&project.path("out/cp1")) {
        launch.args.push("--logtostderr=true".into());
        let output = judge("1.34", &launch).unwrap_err();
        assert!(output.contains("unknown flag: --logtostderr"), "{output}");
    }
}

#[test(needs = [judge::NEEDS, Minors(&[22, 34])])]
fn the_judge_refuses_a_bad_field() {
    for minor in ["1.22", "1.34"] {
        let project = shapes::PLAIN.render(minor);
        for component in ["kubelet", "kube-proxy", "kube-scheduler"] {
            let launch = launch(&project, component);
            let file = format!("out/cp1{}", launch.flag("config").unwrap());
            project.write(&file, project.read(&file) + "noSuchField: 1\n");
            let output = judge(minor, &launch).unwrap_err();
            assert!(output.contains("strict decod"), "{component}: {output}");
        }
    }
}

#[test(needs = [judge::NEEDS, Minors(&[22, 34])])]
fn the_judge_refuses_the_files_of_an_older_minor() {
    let project = shapes::PLAIN.render("1.22");
    for (component, reason) in [
        ("kubelet", "unknown flag: --container-runtime"),
        ("kube-scheduler", "kubescheduler.config.k8s.io"),
    ] {
        let mut launch = launch(&project, component);
        launch.args.retain(|arg| arg != "--port=0");
        let output = judge("1.34", &launch).unwrap_err();
        assert!(output.contains(reason), "{component}: {output}");
    }
}
