//! These tests check the default of `cluster.networkPlugin`, and that a cluster keeps its first
//! plugin.

use std::fs;

use serde_json::Value;

use super::readme;
use crate::cli::assert_has;
use crate::silent::addons::object;
use crate::silent::{RENDER, assert_refused, assert_warned, project, rendered};
use crate::support::Project;

const ONE_NODE: &str = "apiVersion: nodebake/v1
kubernetes: {version: v1.34.3}
nodes:
  cp1: {roles: [control-plane, worker], address: 10.77.0.11}
";
const WORKER: &str = "  w1: {address: 10.77.0.21}\n";
const FLANNEL: &str = r#"
apiVersion: v1
kind: ConfigMap
metadata: {name: kube-flannel-cfg, namespace: kube-system}
data: {net-conf.json: '{"Network": "10.233.64.0/18"}'}
"#;

fn render_strictly(project: &Project) {
    project.ok(&[&RENDER[..], &["--strict"]].concat());
}

fn has_bridge(project: &Project, node: &str) -> bool {
    let config = project.read(&format!("out/{node}/etc/containerd/config.toml"));
    let unit = "etc/systemd/system/multi-user.target.wants/nodebake-routes.service";
    let has_routes = project.path(&format!("out/{node}/{unit}")).is_symlink();
    assert_eq!(config.contains("conf_template"), has_routes);
    has_routes
}

/// Makes the state and `nodebake-ca.txt` as release 0.2.0 wrote them, which stored no choice.
fn forget_choice(project: &Project) {
    let mut state: Value = serde_json::from_str(&project.read(".nodebake/state.json")).unwrap();
    state["version"] = 2.into();
    let cluster = state["cluster"].as_object_mut().unwrap();
    cluster.remove("network").unwrap();
    project.write(".nodebake/state.json", state.to_string());
    project.forget_fingerprints();
}

#[test]
fn the_readmes_spec_and_the_starter_get_the_bridge_on_every_node() {
    let project = Project::new(&readme::spec().to_string());
    render_strictly(&project);
    for node in ["cp1", "w1", "pool"] {
        assert!(has_bridge(&project, node), "{node}");
    }
    let starter = Project::empty();
    starter.ok(&["init"]);
    starter.write("nodebake.yaml", starter.read("nodebake.yaml") + WORKER);
    render_strictly(&starter);
    assert!(has_bridge(&starter, "node1") && has_bridge(&starter, "w1"));
}

#[test]
fn a_cluster_keeps_its_network_when_it_gains_a_node_an_add_on_or_a_provider() {
    let project = Project::new(ONE_NODE);
    render_strictly(&project);
    project.write("addon.yaml", object("addon"));
    let more = "cluster: {addons: [addon.yaml]}\ndefaults: {provider: aws}\n";
    project.write("nodebake.yaml", [ONE_NODE, WORKER, more].concat());
    project.ok(&RENDER);
    assert!(has_bridge(&project, "cp1") && has_bridge(&project, "w1"));

    // A checkout with no state knows the choice from `nodebake-ca.txt`.
    fs::remove_dir_all(project.path(".nodebake")).unwrap();
    assert_has(&project.ok(&["plan", "--node=w1"]), &["run  pod-routes"]);
}

#[test]
fn a_cluster_whose_add_ons_held_the_plugin_gets_no_bridge_later() {
    let project = project("v1.34.3", "cluster: {addons: [flannel.yaml]}");
    project.write("flannel.yaml", FLANNEL);
    render_strictly(&project);
    assert!(!has_bridge(&project, "w1"));
    project.write("flannel.yaml", object("other"));
    render_strictly(&project);
    assert!(!has_bridge(&project, "w1"));
}

#[test]
fn a_cluster_of_the_last_release_keeps_what_it_has() {
    let alone = Project::new(ONE_NODE);
    render_strictly(&alone);
    forget_choice(&alone);
    alone.write("nodebake.yaml", [ONE_NODE, WORKER].concat());
    for _ in 0..2 {
        render_strictly(&alone);
        assert!(has_bridge(&alone, "cp1") && has_bridge(&alone, "w1"));
    }

    let several = Project::new(&[ONE_NODE, WORKER].concat());
    render_strictly(&several);
    forget_choice(&several);
    several.write("nodebake.yaml", ONE_NODE);
    for _ in 0..2 {
        render_strictly(&several);
        assert!(!has_bridge(&several, "cp1"));
    }
}

#[test]
fn another_plugin_for_a_cluster_that_exists_is_a_change_to_accept() {
    let project = rendered("");
    let other = [
        &RENDER[..],
        &["--strict", "--set=cluster.networkPlugin=none"],
    ]
    .concat();
    assert_has(&project.refused(&other), &["was made with bridge"]);
}

#[test]
fn where_routes_do_not_pass_the_plugins_that_work_are_named() {
    let on_two_subnets =
        "groups: {}\ndefaults: {network: {interface: eth0, prefixLength: 28, gateway: 10.77.0.1}}";
    assert_warned(&[(
        "v1.34.3",
        "defaults: {provider: aws}",
        "flannel, cilium or calico",
    )]);
    let outcome = project("v1.34.3", on_two_subnets).run(&RENDER);
    assert_has(
        &outcome.stderr,
        &["needs one segment", "flannel, cilium or calico"],
    );

    let stated = rendered("defaults: {provider: aws}\ncluster: {networkPlugin: none}");
    assert!(!has_bridge(&stated, "w1"));
    assert!(has_bridge(&rendered("defaults: {provider: vsphere}"), "w1"));
}

#[test]
fn a_setting_of_a_chart_that_is_not_used_is_reported() {
    assert_warned(&[(
        "v1.34.3",
        "cluster: {networkChart: {values: {a: 1}}}",
        "has no effect",
    )]);
    assert_refused(&[(
        "v1.34.3, bootstrap: kubeadm",
        "cluster: {networkPlugin: cilium}",
        "cannot install cilium",
    )]);
}
