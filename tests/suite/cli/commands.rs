//! These tests cover `init`, `spec`, `plan`, tags, templates and the examples.

use serde_json::{Value, json};

use super::{CLUSTER, assert_has, render, with_settings};
use crate::support::{Project, repository};

#[test]
fn the_starter_spec_renders_and_is_not_overwritten() {
    let project = Project::empty();
    project.ok(&["init"]);
    project.ok(&["render", "--skip-tags", "artifacts", "-o", "node"]);
    assert_eq!(project.read("node/etc/hostname"), "node1\n");
    assert_has(&project.refused(&["init"]), &["--force"]);
}

#[test]
fn the_readmes_spec_works_as_it_is_printed() {
    let readme = std::fs::read_to_string(repository("README.md")).unwrap();
    let spec = readme.split("```yaml\n").nth(1).unwrap();
    let project = Project::new(spec.split("```").next().unwrap());
    project.ok(&["plan", "--strict"]);
    render(&project, &[]);
    assert_eq!(project.read("out/w1/etc/hostname"), "w1\n");
    assert_has(&project.ok(&["kubeconfig"]), &["10.77.0.11:6443"]);
}

#[test]
fn the_effective_spec_reads_back_as_itself() {
    let project = Project::new(
        &std::fs::read_to_string(repository("examples/cluster/nodebake.yaml")).unwrap(),
    );
    let first = project.ok(&["spec", "--set", "defaults.kubelet.extraArgs.v=null"]);
    assert_has(&first, &["v: null", "maxPods: 200"]);
    project.write("effective.yaml", &first);
    assert_eq!(project.ok(&["spec", "-f", "effective.yaml"]), first);
    render(&project, &[]);
    assert_eq!(project.read("out/w1/etc/motd"), "edge node\n");
}

#[test]
fn layers_merge_and_values_keep_their_text() {
    let project = Project::new(&format!(
        "{CLUSTER}  w2:
    kubelet: {{extraArgs: {{a: null, c: 1.10}}}}
    taints: [b:NoExecute]
    files: [{{path: /a, content: own, mode: 0750}}]
  w3:
defaults:
  kubelet: {{extraArgs: {{a: x, b: no}}}}
  taints: [a:NoSchedule]
  files: [{{path: /a, content: shared}}, {{path: /b, content: 007}}]
"
    ));
    let args = with_settings(
        &["spec", "--json", "--show-secrets"],
        &[
            "cluster.name=010",
            "nodes.w1=null",
            "nodes.w2.kubelet.config.maxPods=9",
        ],
    );
    let spec: Value = serde_json::from_str(&project.ok(&args)).unwrap();
    let node = &spec["nodes"]["w2"];
    assert_eq!(
        node["kubelet"]["extraArgs"],
        json!({"a": null, "b": "no", "c": "1.10"})
    );
    assert_eq!(node["kubelet"]["config"], json!({"maxPods": 9}));
    assert_eq!(node["taints"], json!(["b:NoExecute"]));
    assert_eq!(
        node["files"],
        json!([{"path": "/b", "content": "007"}, {"path": "/a", "content": "own", "mode": "0750"}])
    );
    assert_eq!(spec["cluster"]["name"], "010");
    assert_eq!(
        spec["nodes"]
            .as_object()
            .unwrap()
            .keys()
            .collect::<Vec<_>>(),
        ["cp1", "pool", "w2", "w3"]
    );
}

#[test]
fn plan_explains_each_step_and_writes_nothing() {
    let project = Project::new(CLUSTER);
    let args = [
        "plan",
        "--json",
        "--node",
        "cp1",
        "--skip-tags",
        "etcd",
        "--set",
        "cluster.crossZoneVolumes=true",
    ];
    let plan: Value = serde_json::from_str(&project.ok(&args)).unwrap();
    let find = |list: &str, key: &str, value: &str| {
        plan["nodes"][0][list]
            .as_array()
            .unwrap()
            .iter()
            .find(|item| item[key] == value)
            .unwrap()
    };
    assert_eq!(
        find("steps", "name", "kube-scheduler-policy")["reason"],
        "needs Kubernetes <1.18.0"
    );
    assert_eq!(
        find("steps", "name", "etcd-pod")["reason"],
        "left out by --skip-tags etcd"
    );
    assert_eq!(find("steps", "name", "kube-apiserver-pod")["ran"], true);
    let key = find("entries", "path", "/etc/kubernetes/ssl/ca-key.pem");
    assert_eq!(
        (&key["mode"], &key["secret"]),
        (&json!("0600"), &json!(true))
    );
    assert_eq!(project.root().read_dir().unwrap().count(), 1);
}

#[test]
fn tags_select_steps() {
    let project = Project::new(CLUSTER);
    project.ok(&["render", "-n", "w1", "--tags", "kube-proxy", "-o", "out"]);
    assert!(
        project
            .path("out/etc/kubernetes/manifests/kube-proxy.manifest")
            .exists()
    );
    assert!(project.path("out/etc/kubernetes/ssl/ca.pem").exists());
    assert!(!project.path("out/etc/kubernetes/kubelet.env").exists());
}

#[test]
fn templates_are_overridden_by_name() {
    let project = Project::new(CLUSTER);
    let args = [
        "render",
        "-n",
        "w1",
        "--tags",
        "kubelet-unit",
        "--templates",
        "mine",
        "--force",
        "-o",
        "out",
    ];
    project.write(
        "mine/kubelet.service.j2",
        "ExecStart={{ kubelet | unit }}\r\n",
    );
    project.ok(&args);
    assert_eq!(
        project.read("out/etc/systemd/system/kubelet.service"),
        "ExecStart=/usr/local/bin/kubelet\n"
    );
    project.write("mine/kubelet.service.j2", "\n{{ kublet }}");
    assert_has(
        &project.refused(&args),
        &["kubelet.service.j2:2", "undefined"],
    );
    project.write("mine/kubelet.servce.j2", "");
    assert_has(&project.refused(&args), &["`kubelet.service.j2`"]);
}

#[test]
fn scripts_and_their_parts_are_overridden_by_name() {
    let project = Project::new(CLUSTER);
    let args = [
        "render",
        "-n=cp1",
        "--tags=etcd",
        "--templates=mine",
        "--force",
        "-o=out",
    ];
    project.write("mine/containers.sh", "echo '{{ mine }}'\r\n");
    project.ok(&args);
    let script = project.read("out/usr/local/bin/nodebake-etcd");
    assert_has(&script, &["\necho '{{ mine }}'\n", "\nrecover() {\n"]);
    assert!(!script.contains("\n. ./"), "{script}");

    project.write("mine/containers.sh", ". ./etcd-common.sh\n");
    assert_has(&project.refused(&args), &["in a cycle"]);
    project.write("mine/containers.sh", ". ./other.sh\n");
    assert_has(&project.refused(&args), &["./other.sh"]);
    project.write("mine/nodebake-etcd.j2", "");
    assert_has(&project.refused(&args), &["templates/nodebake-etcd.sh"]);
}

#[test]
fn plan_starts_with_a_summary_and_shows_nodes_that_are_alike_once() {
    let more = "  w2: {address: 10.77.0.22}\n  spare: {}\n";
    let project = Project::new(&format!("{CLUSTER}{more}"));
    let summary = project.ok(&["plan", "--summary"]);
    let rows: Vec<Vec<_>> = summary
        .lines()
        .map(|row| row.split_whitespace().collect())
        .collect();
    assert_eq!(rows.len(), 6, "{summary}");
    assert!(rows.contains(&vec![
        "w2",
        "v1.34.3",
        "linux/amd64",
        "static",
        "worker",
        "10.77.0.22",
        "-"
    ]));

    let text = project.ok(&["plan"]);
    assert!(text.starts_with(&summary), "{text}");
    assert_eq!(text.matches("  run  kubelet-config ").count(), 3, "{text}");
    assert_has(&text, &["\nspare: the same steps and paths as pool\n"]);
    let (_, of_w2) = text
        .split_once("\nw2: the same steps and paths as w1, except for these\n")
        .unwrap();
    let alone = project.ok(&["plan", "--node=w2"]);
    let of_w1 = project.ok(&["plan", "--node=w1"]);
    let own_entries = alone
        .lines()
        .filter(|line| line.starts_with("    ") && !of_w1.contains(line));
    assert_eq!(
        of_w2.lines().collect::<Vec<_>>(),
        own_entries.collect::<Vec<_>>()
    );
    assert_has(
        of_w2,
        &[
            "add 10.77.0.22 w2",
            "node-w2-key.pem",
            "that the first bake or render issues",
        ],
    );

    let json: Value =
        serde_json::from_str(&project.ok(&["plan", "--summary", "--json", "-n=w2"])).unwrap();
    let expected = json!([{
        "name": "w2", "kubernetesVersion": "v1.34.3", "os": "linux", "arch": "amd64", "bootstrap": "static",
        "roles": ["worker"], "addresses": ["10.77.0.22"], "provider": null, "groups": [],
        "image": {"name": "w2", "size": null, "formats": ["qcow2"], "files": ["w2.qcow2"]},
    }]);
    assert_eq!(json["nodes"], expected);
}

#[test]
fn the_starters_commented_settings_work_once_they_are_uncommented() {
    let key = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIPVfN3nGtN3nXvKk0yJb0m0Zq7o1m8m7d2rQm3o0pYxA";
    for (bootstrap, keys) in [
        (
            "static",
            &["base:", "url:", "defaults:", "users:", "ops:"][..],
        ),
        ("kubeadm", &["base:", "url:", "provider:", "users:", "ops:"]),
    ] {
        let project = Project::empty();
        project.ok(&["init", "--bootstrap", bootstrap]);
        let mut spec = project
            .read("nodebake.yaml")
            .replace("ssh-ed25519 AAAA...", key);
        for key in keys {
            let line = regex::Regex::new(&format!("# ( *{key})")).unwrap();
            assert!(line.is_match(&spec), "{key} in {spec}");
            spec = line.replace(&spec, "$1").into_owned();
        }
        project.write("nodebake.yaml", spec);
        assert_has(&project.ok(&["plan"]), &["  run  users "]);
    }
}
