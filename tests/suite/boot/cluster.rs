//! These tests boot clusters under systemd-nspawn, and take too long for every run.

use std::time::Duration;

use serde_json::json;

use super::api::Api;
use super::container::Container;
use super::roots::{self, addressed};
use super::site::TestNetwork;
use super::workload;

const MINOR: &str = "1.34";

#[test(tier = Cluster, needs = [roots::NEEDS])]
fn assembles_itself_and_survives_the_loss_of_a_control_plane_node() {
    let nodes = json!({
        "cp1": addressed("control-plane", "10.77.0.11"),
        "cp2": addressed("control-plane", "10.77.0.12"),
        "cp3": addressed("control-plane", "10.77.0.13"),
        "w1": addressed("worker", "10.77.0.21"),
        "pool": {},
    });
    let project = roots::project(MINOR, nodes);
    let [cp1, cp2, cp3, w1, pool] =
        ["cp1", "cp2", "cp3", "w1", "pool"].map(|node| roots::baked(&project, node, "direct"));
    let [clone1, clone2] = ["clone1", "clone2"].map(|name| roots::clone(&pool, name));

    let site = TestNetwork::create();
    let workers = [
        Container::boot(&site, "w1", w1, None),
        Container::boot(&site, "clone1", clone1, Some("10.77.0.31")),
        Container::boot(&site, "clone2", clone2, Some("10.77.0.32")),
    ];
    // The workers must already be trying, and failing, to reach the API.
    let [w1, clone1, clone2] = workers.each_ref().map(Container::node_name);
    assert_ne!(clone1, clone2);
    let mut control_plane = [("cp1", cp1), ("cp2", cp2), ("cp3", cp3)]
        .map(|(name, root)| Container::boot(&site, name, root, None));
    let mut api = Api::new(&site, &project, MINOR);
    api.patience = Duration::from_secs(600);
    api.wait_for_nodes(&["cp1", "cp2", "cp3", &w1, &clone1, &clone2]);

    api.approve_serving_certificate(&clone1);
    api.approve_serving_certificate(&clone2);
    workload::serve(&api, &w1);
    workload::visit(&api, "visitor", &clone1);

    control_plane[0].stop();
    api.server = Some("10.77.0.12");
    api.wait_for_node("cp1", "Unknown");
    workload::visit(&api, "survivor", &clone2);

    // The API server of cp1 is ready only once its own etcd member has caught up.
    control_plane[0].start();
    api.server = Some("10.77.0.11");
    api.wait_for_nodes(&["cp1"]);
    api.wait("cp1 knows the new pod", "get pod survivor", |_| true);
}

#[test(tier = Cluster, needs = [roots::NEEDS])]
fn an_ipv6_worker_joins_once_it_is_given_the_token() {
    let nodes = json!({
        "cp1": addressed("control-plane", "fd00:77::11"),
        "pool": {"tokenFile": "/run/token"},
    });
    let project = roots::project(MINOR, nodes);
    roots::amend(&project, |spec| {
        spec["cluster"]["serviceSubnet"] = json!("fd00:1::/112");
        spec["cluster"]["podSubnet"] = json!("fd00:2::/56");
    });
    let [cp1, pool] = ["cp1", "pool"].map(|node| roots::baked(&project, node, "direct"));

    let site = TestNetwork::create();
    let worker = Container::boot(&site, "clone1", pool, Some("fd00:77::31"));
    let _control_plane = Container::boot(&site, "cp1", cp1, None);
    let api = Api::new(&site, &project, MINOR);
    api.wait_for_nodes(&["cp1"]);
    let token = project.ok(&["token", "show"]);
    worker.shell(&format!("echo {} >/run/token", token.trim()));
    // The worker's name is known once its kubelet runs, and the kubelet waits for the token.
    let clone = worker.node_name();
    api.wait_for_nodes(&[&clone]);
    api.approve_serving_certificate(&clone);
    workload::serve(&api, "cp1");
    workload::visit(&api, "visitor", &clone);
}
