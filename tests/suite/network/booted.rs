//! These tests use the pod network `bridge` on booted nodes. No test here makes a route to a pod.

use std::process::Command;

use serde_json::{Value, json};

use super::readme;
use crate::boot::api::Api;
use crate::boot::container::Container;
use crate::boot::site::TestNetwork;
use crate::boot::{roots, workload};
use crate::day_two::fleet::{self, Etcd, Fleet};
use crate::support::{Project, lab, rehearsal, repository};

/// The README's spec, with the lab's artifacts and the settings that a container needs.
fn readme_project() -> Project {
    let mut spec = readme::spec();
    assert_eq!(spec["kubernetes"]["version"], lab::version("1.34"));
    spec["defaults"] = roots::container_settings();
    let project = Project::new(&spec.to_string());
    fleet::set_release(&project, "1.34", Etcd::Current);
    project
}

/// Starts a pod that serves its name, and tells each visitor the address from which it came.
fn start_pod(api: &Api, name: &str, node: &str) {
    let script = format!(
        r#"mkdir /tmp/cgi-bin && cd /tmp && echo {name} >index.html &&
        printf '#!/bin/sh\necho; echo "$REMOTE_ADDR"\n' >cgi-bin/caller && busybox chmod +x cgi-bin/caller &&
        exec httpd -f -p 8080"#
    );
    workload::run(api, name, node, &script);
    let service = json!({
        "apiVersion": "v1", "kind": "Service", "metadata": {"name": name},
        "spec": {"selector": {"app": name}, "ports": [{"port": 8080}], "ipFamilyPolicy": "PreferDualStack"},
    });
    api.apply(&format!("service-{name}"), &service);
}

fn words(api: &Api, object: &str, path: &str) -> Vec<String> {
    let outcome = api.kubectl(&format!("get {object} --output=jsonpath={{{path}}}"));
    assert!(!outcome.stdout.is_empty(), "{outcome}");
    outcome.stdout.split(' ').map(String::from).collect()
}

fn fetch(api: &Api, from: &str, host: &str, path: &str, expected: &str) {
    let host = if host.contains(':') {
        format!("[{host}]")
    } else {
        host.to_owned()
    };
    let command = format!("exec {from} -- timeout 8 wget -q -O - http://{host}:8080/{path}");
    api.wait(&format!("{from} reaches {host}"), &command, |page| {
        page.replace("::ffff:", "").trim().trim_matches(['[', ']']) == expected
    });
}

/// Asserts that each pod reaches each other pod: by every address of that pod and of its Service,
/// and by the Service's name.
fn assert_connected(api: &Api, pods: &[&str], families: usize) {
    let addresses = |pod: &str| words(api, &format!("pod/{pod}"), ".status.podIPs[*].ip");
    for from in pods {
        for to in pods.iter().filter(|to| *to != from) {
            assert_eq!(addresses(to).len(), families);
            for (own, other) in addresses(from).iter().zip(addresses(to)) {
                fetch(api, from, &other, "cgi-bin/caller", own);
            }
            for address in words(api, &format!("service/{to}"), ".spec.clusterIPs[*]") {
                fetch(api, from, &address, "", to);
            }
            fetch(api, from, to, "", to);
        }
    }
}

fn boot<'a>(
    site: &'a TestNetwork,
    project: &Project,
    name: &str,
    address: Option<&str>,
) -> Container<'a> {
    Container::boot(site, name, project.path(&format!("{name}.raw")), address)
}

/// Returns the name under which the clone has joined.
fn await_clone(api: &Api, clone: &Container) -> String {
    let name = clone.node_name();
    api.wait_for_nodes(&[&name]);
    api.approve_serving_certificate(&name);
    name
}

fn await_script(node: &Container, script: &str) {
    let outcome = node.shell(&format!(
        "timeout 120 sh -c 'until {script}; do sleep 1; done'"
    ));
    assert_eq!(
        outcome.code,
        Some(0),
        "{script}: {}",
        node.shell("ip route")
    );
}

#[test(tier = Cluster, needs = [roots::NEEDS])]
fn the_readmes_cluster_stays_connected_as_nodes_are_added_rebooted_and_replaced() {
    let project = readme_project();
    for node in ["cp1", "w1", "pool"] {
        roots::baked(&project, node, "direct");
    }
    for name in ["first.raw", "added.raw", "replacement.raw"] {
        roots::clone(&project.path("pool.raw"), name);
    }
    let site = TestNetwork::create();
    let cp1 = boot(&site, &project, "cp1", Some("10.77.0.11"));
    let mut w1 = boot(&site, &project, "w1", Some("10.77.0.21"));
    let first = boot(&site, &project, "first", Some("10.77.0.31"));
    let api = Api::new(&site, &project, "1.34");
    api.wait_for_nodes(&["cp1", "w1"]);
    let first_name = await_clone(&api, &first);
    start_pod(&api, "a", "cp1");
    start_pod(&api, "b", "w1");
    start_pod(&api, "c", &first_name);
    assert_connected(&api, &["a", "b", "c"], 1);

    let added = boot(&site, &project, "added", Some("10.77.0.32"));
    start_pod(&api, "d", &await_clone(&api, &added));
    assert_connected(&api, &["b", "c", "d"], 1);

    let restarts = "get pod b --output=jsonpath={.status.containerStatuses[0].restartCount}";
    w1.stop();
    w1.start();
    api.wait("b runs again", restarts, |count| count != "0");
    assert_connected(&api, &["a", "b", "d"], 1);

    // A route of the site's own, within the pod subnet, must outlast the removal of a node's route.
    cp1.shell("ip route add 10.233.127.0/24 via 10.77.0.1");
    drop(first);
    api.wait(
        "the clone is deleted",
        &format!("delete node {first_name}"),
        |_| true,
    );
    await_script(&cp1, "! ip route | grep -F 10.77.0.31");
    let replacement = boot(&site, &project, "replacement", Some("10.77.0.33"));
    start_pod(&api, "e", &await_clone(&api, &replacement));
    assert_connected(&api, &["a", "b", "e"], 1);
    await_script(&cp1, "ip route | grep -F 10.233.127.0/24");

    // The site has no route to any pod, so it answers only the node's own address.
    let refusal = "exec b -- timeout 8 wget -q -O - http://10.77.0.1:9/";
    assert!(api.kubectl(refusal).stderr.contains("refused"));

    let far = json!({
        "apiVersion": "v1", "kind": "Node", "metadata": {"name": "far"},
        "spec": {"podCIDR": "10.233.126.0/24"},
        "status": {"addresses": [{"type": "InternalIP", "address": "10.78.0.9"}]},
    });
    api.apply("far", &far);
    let complaint = "far at 10.78.0.9 is not on a link.*flannel, cilium or calico";
    await_script(
        &w1,
        &format!("journalctl --unit nodebake-routes | grep \"{complaint}\""),
    );
}

#[test(tier = Cluster, needs = [roots::NEEDS])]
fn the_readmes_cluster_is_connected_in_both_families() {
    let project = readme_project();
    roots::amend(&project, |spec| {
        spec["cluster"]["podSubnet"] = json!(["10.233.64.0/18", "fd00:2::/56"]);
        spec["cluster"]["serviceSubnet"] = json!(["10.233.0.0/18", "fd00:1::/112"]);
        spec["nodes"]["cp1"]["address"] = json!(["10.77.0.11", "fd00:77::11"]);
        spec["nodes"]["w1"]["address"] = json!(["10.77.0.21", "fd00:77::21"]);
    });
    for node in ["cp1", "w1", "pool"] {
        roots::baked(&project, node, "direct");
    }
    let site = TestNetwork::create();
    let _cp1 = boot(&site, &project, "cp1", Some("10.77.0.11 fd00:77::11"));
    let _w1 = boot(&site, &project, "w1", Some("10.77.0.21 fd00:77::21"));
    let clone = boot(&site, &project, "pool", Some("10.77.0.31 fd00:77::31"));
    let api = Api::new(&site, &project, "1.34");
    api.wait_for_nodes(&["cp1", "w1"]);
    start_pod(&api, "a", "cp1");
    start_pod(&api, "b", "w1");
    start_pod(&api, "c", &await_clone(&api, &clone));
    assert_connected(&api, &["a", "b", "c"], 2);
}

fn add_worker(spec: &mut Value) {
    spec["nodes"]["w1"] = fleet::node("w1");
}

#[test(tier = DayTwo, needs = [Fleet::NEEDS])]
fn one_node_of_the_last_release_gains_a_worker_and_keeps_its_pods_network() {
    let project = fleet::project("1.34", Etcd::Current, &["cp1"]);
    roots::amend(&project, |spec| {
        spec["nodes"]["cp1"]["roles"] = json!(["control-plane", "worker"]);
    });
    fleet::check_later_specs(&project, &[add_worker]);
    rehearsal::stop_before("the last release, which takes a build of its own");
    let mut last_release = Command::new(repository("target/released/debug/nodebake"));
    last_release
        .env("NODEBAKE_OFFLINE", "true")
        .current_dir(project.root());
    fleet::bake(last_release, "cp1");
    let site = TestNetwork::create();
    let mut fleet = Fleet::boot_baked(&site, &project, &["cp1"]);
    start_pod(&fleet.api, "a", "cp1");
    let address = words(&fleet.api, "pod/a", ".status.podIP");

    roots::amend(&project, add_worker);
    fleet.make_bundles();
    fleet.update("cp1");
    fleet.reimage("w1");
    fleet.api.wait_for_nodes(&["cp1", "w1"]);
    start_pod(&fleet.api, "b", "w1");
    start_pod(&fleet.api, "c", "cp1");
    assert_connected(&fleet.api, &["b", "c"], 1);
    assert_eq!(words(&fleet.api, "pod/a", ".status.podIP"), address);
    fetch(&fleet.api, "b", "a", "", "a");
    fetch(&fleet.api, "a", "b", "", "b");
}
