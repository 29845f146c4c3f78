//! These tests cover `extends`, a repeated `-f`, and `spec --explain`.

use serde_json::{Value, json};

use super::{nodebake, refused};
use crate::cli::assert_has;
use crate::support::{Project, Run};

const COMMON: &str = "\
kubernetes: {version: v1.34.3}
apiVersion: nodebake/v1
defaults:
  network: {interface: eth0, prefixLength: 24}
  files: [{path: /etc/motd, source: motd}]
nodes:
  cp: {roles: [control-plane]}
  spare: {address: 10.0.0.9}
";
const SITE: &str = "\
extends: [../../fleet/common.yaml]
cluster: {name: north}
defaults:
  files: [{path: /etc/own, source: motd}]
nodes:
  cp: {address: 10.0.0.1}
  w1: {address: 10.0.0.2, network: {addresses: 10.0.0.2/16}}
  spare:
";

fn project() -> Project {
    let project = Project::empty();
    for (path, text) in [
        ("fleet/common.yaml", COMMON),
        ("fleet/motd", "common"),
        ("sites/north/nodebake.yaml", SITE),
        ("sites/north/motd", "own"),
    ] {
        project.write(path, text);
    }
    project
}

#[test]
fn layers_complete_one_another_and_each_path_is_relative_to_its_own_file() {
    let project = project();
    project.write(
        "extra/debug.yaml",
        "defaults: {files: [{path: /etc/debug, source: motd}]}",
    );
    project.write("extra/motd", "debug");
    nodebake(&project, "render -f sites/north/nodebake.yaml -f extra/debug.yaml --all --skip-tags artifacts -o out").succeeds();
    assert_eq!(
        ["motd", "own", "debug"].map(|name| project.read(&format!("out/cp/etc/{name}"))),
        ["common", "own", "debug"]
    );
    for (node, address) in [("cp", "Address=10.0.0.1/24"), ("w1", "Address=10.0.0.2/16")] {
        assert_has(
            &project.read(&format!(
                "out/{node}/etc/systemd/network/05-nodebake.network"
            )),
            &["Name=eth0", address],
        );
    }
    assert!(!project.path("out/spare").exists());
    assert!(project.path("sites/north/.nodebake/state.json").exists());

    // The state lies beside the file that names the cluster, wherever that file comes in the list.
    project.write("sites/north/plain.yaml", SITE.split_once('\n').unwrap().1);
    nodebake(
        &project,
        "certs issue -f fleet/common.yaml -f sites/north/plain.yaml --accept-changes",
    )
    .succeeds();
    assert!(
        !project.path("fleet/.nodebake").exists()
            && !project.path("sites/north/.nodebake/plain").exists()
    );
}

#[test]
fn each_value_is_explained_by_its_file_and_line() {
    let project = project();
    let explain = |path: &str| {
        nodebake(
            &project,
            &format!(
                "spec -f sites/north/nodebake.yaml --set defaults.network.mtu=1400 --explain {path}"
            ),
        )
        .succeeds()
    };
    assert_has(
        &explain("nodes.cp"),
        &[
            "nodes.cp.address: \"10.0.0.1\"  # sites/north/nodebake.yaml:6\n",
            "nodes.cp.network.interface: \"eth0\"  # fleet/common.yaml:4\n",
            "nodes.cp.network.mtu: 1400  # --set\n",
            "nodes.cp.files[1].path: \"/etc/own\"  # sites/north/nodebake.yaml:4\n",
            "nodes.cp.os: \"linux\"  # default\n",
        ],
    );
    let values: Value = serde_json::from_str(&explain("kubernetes.version --json")).unwrap();
    assert_eq!(
        values["values"],
        json!([{"path": "kubernetes.version", "value": "v1.34.3", "origin": "fleet/common.yaml:1"}])
    );
    refused(
        &project,
        "spec -f sites/north/nodebake.yaml --explain nodes.cp.netwrk",
        &["did you mean `network`"],
    );
}

#[test]
fn a_file_that_two_parents_extend_is_laid_once() {
    let project = project();
    project.write(
        "a.yaml",
        "extends: sites/north/nodebake.yaml\nkubernetes: {version: v1.33.4}",
    );
    project.write("b.yaml", "extends: sites/north/nodebake.yaml");
    project.write("nodebake.yaml", "\u{feff}extends: [a.yaml, b.yaml]\r\n");
    assert_has(
        &project.ok(&["spec", "--explain", "kubernetes.version"]),
        &["v1.33.4", "a.yaml:2"],
    );
}

#[test]
fn bad_layers_are_refused_at_their_place() {
    for (file, text, parts) in [
        (
            "fleet/common.yaml",
            "\nextends: ../sites/north/nodebake.yaml",
            &["fleet/common.yaml:2", "cycle", "-> fleet/common.yaml ->"][..],
        ),
        (
            "fleet/common.yaml",
            "extends:\n- gone.yaml",
            &["fleet/common.yaml:2", "cannot read fleet/gone.yaml"],
        ),
        (
            "fleet/common.yaml",
            "apiVersion: nodebake/v2",
            &["fleet/common.yaml:1", "nodebake/v1"],
        ),
        (
            "fleet/common.yaml",
            &COMMON.replace("prefixLength: 24", "mtu: 1400"),
            &["`addresses` is required"],
        ),
        (
            "fleet/common.yaml",
            &COMMON.replace("prefixLength", "prefix"),
            &["fleet/common.yaml:4: defaults.network.prefix"],
        ),
    ] {
        let project = project();
        project.write(file, text);
        refused(&project, "plan -f sites/north/nodebake.yaml", parts);
    }
}
