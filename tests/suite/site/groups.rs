//! These tests cover the spec's `groups`.

use serde_json::{Value, json};

use crate::cli::assert_has;
use crate::silent::{project, render};

const GROUPS: &str = "  w2: {groups: [fast, slow], labels: {disk: own}}
defaults: {labels: {site: a, rack: none}, files: [{path: /a, content: a}]}
groups:
  fast: {labels: {disk: ssd, rack: '1'}, files: [{path: /b, content: b}]}
  slow: {labels: {disk: hdd, rack: 1, site: null}, kubelet: {config: {maxPod: 9}}}
  rack7: {labels: {rack: '7'}}
  empty:";

#[test]
fn a_group_lies_between_the_defaults_and_a_node() {
    let project = project("v1.34.3", GROUPS);
    let printed = project.ok(&["spec", "--json"]);
    let spec: Value = serde_json::from_str(&printed).unwrap();
    assert_eq!(
        spec["nodes"]["w2"]["labels"],
        json!({"disk": "own", "rack": "1"})
    );
    assert_eq!(spec["nodes"]["w2"]["files"].as_array().unwrap().len(), 2);
    assert_eq!(
        spec["nodes"]["w1"]["labels"],
        json!({"site": "a", "rack": "none"})
    );
    assert_has(
        &render(&project).stderr,
        &["nodebake.yaml:10: groups.slow.kubelet.config.maxPod"],
    );
    project.write("again.json", &printed);
    assert_eq!(project.ok(&["spec", "--json", "-f", "again.json"]), printed);
}

#[test]
fn an_inventorys_groups_take_the_specs_settings() {
    let project = project("v1.34.3", GROUPS);
    project.write("hosts", "[rack7]\nw3 ip=10.77.0.23\n[other]\nw2 ip=10.77.0.22\n[kube_node:children]\nrack7\nother\n");
    let spec: Value =
        serde_json::from_str(&project.ok(&["spec", "--json", "-i", "hosts"])).unwrap();
    assert_eq!(spec["nodes"]["w3"]["labels"]["rack"], "7");
    assert_eq!(
        spec["nodes"]["w2"]["groups"],
        json!(["fast", "slow", "k8s_cluster", "kube_node", "other"])
    );
}
