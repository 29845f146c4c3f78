//! These tests boot one control-plane node and one worker under systemd-nspawn.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde_json::{Value, json};

use super::api::Api;
use super::container::Container;
use super::site::TestNetwork;
use super::{roots, workload};
use crate::silent::charts;
use crate::support::Project;

/// This provider ID must reach the API unchanged, through `kubelet.env`, systemd and the kubelet.
const AWKWARD: &str = r#"lab://it's "$HOME" `id` \n %n; #"#;

/// The first object cannot be applied until the second has been.
const ADDON: &str = "
apiVersion: v1
kind: ConfigMap
metadata: {name: settings, namespace: addon}
---
apiVersion: v1
kind: Namespace
metadata: {name: addon}
";

fn assert_chart_was_told_the_served_kinds(api: &Api) {
    let told = api.kubectl("get configmap net --namespace=cni --output=jsonpath={.data.apis}");
    let is_kind =
        |name: &&str| name.contains(char::is_uppercase) && !name.starts_with("example.org/");
    let told: BTreeSet<&str> = told.stdout.split(' ').filter(is_kind).collect();

    let get = |path: &str| -> Value {
        serde_json::from_str(&api.kubectl(&format!("get --raw={path}")).stdout).unwrap()
    };
    let mut paths = vec!["/api/v1".to_owned()];
    for group in get("/apis")["groups"].as_array().unwrap() {
        for version in group["versions"].as_array().unwrap() {
            paths.push(format!(
                "/apis/{}",
                version["groupVersion"].as_str().unwrap()
            ));
        }
    }
    let mut served = Vec::new();
    for list in paths.iter().map(|path| get(path)) {
        let version = list["groupVersion"].as_str().unwrap();
        for resource in list["resources"].as_array().unwrap() {
            if !resource["name"].as_str().unwrap().contains('/') {
                served.push(format!("{version}/{}", resource["kind"].as_str().unwrap()));
            }
        }
    }
    assert_eq!(
        told,
        served.iter().map(String::as_str).filter(is_kind).collect()
    );
}

/// The worker is generic: it joins by token, through its own nginx, under the name that it takes at boot.
fn runs_pods(minor: &str, make_root: fn(&Project, &str) -> PathBuf) {
    let pool = json!({"kubelet": {"extraArgs": {"provider-id": AWKWARD}}});
    let nodes = json!({"cp1": roots::addressed("control-plane", "10.77.0.11"), "pool": pool});
    let project = roots::project(minor, nodes);
    project.write("addon.yaml", ADDON);
    project.write("large.yaml", charts::crd("larges", 300));
    charts::write_chart(&project, "chart");
    roots::amend(&project, |spec| {
        let chart = json!({"chart": "chart", "release": "net", "namespace": "cni", "values": {"mtu": 9000}});
        spec["cluster"]["addons"] = json!(["addon.yaml", "large.yaml", chart]);
    });
    let [cp1, pool] = ["cp1", "pool"].map(|node| make_root(&project, node));

    let site = TestNetwork::create();
    let worker = Container::boot(&site, "clone1", pool, Some("10.77.0.31"));
    let control_plane = Container::boot(&site, "cp1", cp1, None);
    let api = Api::new(&site, &project, minor);
    let clone = worker.node_name();
    api.wait_for_nodes(&["cp1", &clone]);
    workload::serve(&api, "cp1");
    // The API server checks each kubelet's certificate, so it reaches a clone only after an
    // approval.
    let metrics = format!("get --raw=/api/v1/nodes/{clone}/proxy/healthz");
    assert_ne!(api.kubectl(&metrics).code, Some(0));
    api.approve_serving_certificate(&clone);
    workload::visit(&api, "visitor", &clone);
    api.wait("CRD over 256 KiB applied", "get larges.example.org", |_| {
        true
    });
    let mtu = "get configmap net --namespace=cni --output=jsonpath={.data.mtu}";
    api.wait("chart applied", mtu, |value| value == "9000");
    assert_chart_was_told_the_served_kinds(&api);

    api.wait(
        "add-on applied",
        "get configmap settings --namespace=addon",
        |_| true,
    );
    let id = api.kubectl(&format!(
        "get node {clone} --output=jsonpath={{.spec.providerID}}"
    ));
    assert_eq!(id.stdout, AWKWARD);
    let taints = api.kubectl("get node cp1 --output=jsonpath={.spec.taints[*].key}");
    assert!(
        taints.stdout.contains("node-role.kubernetes.io/"),
        "{taints}"
    );
    let images = worker.shell("ctr --namespace k8s.io images list").stdout;
    assert!(!images.contains("kube-apiserver"), "{images}");
    let mut pause = images.lines().filter(|line| line.contains("/pause:"));
    assert!(pause.any(|line| line.contains("pinned=pinned")), "{images}");
    for node in [&control_plane, &worker] {
        assert_eq!(node.shell("systemctl --failed --no-legend").stdout, "");
        assert_eq!(node.shell("id -u kube").stdout, "144\n");
        let reserved = node.shell("sysctl -n net.ipv4.ip_local_reserved_ports");
        assert_eq!(reserved.stdout, "30000-32767\n");
    }
}

#[test(needs = [roots::NEEDS, Lab("addons")])]
fn images_for_1_34_from_both_engines_run_pods() {
    runs_pods("1.34", |project, node| {
        let engine = if node == "cp1" { "guestfs" } else { "direct" };
        roots::baked(project, node, engine)
    });
}

#[test(needs = [roots::NEEDS, Lab("addons"), Lab("images/1.22")])]
fn overlays_for_1_22_run_pods() {
    runs_pods("1.22", roots::unpacked);
}
