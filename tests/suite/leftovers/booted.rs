//! These tests boot nodes behind Debian's own firewalld and ufw.

use std::time::Duration;

use serde_json::{Value, json};

use crate::boot::api::Api;
use crate::boot::container::Container;
use crate::boot::site::TestNetwork;
use crate::boot::{roots, workload};
use crate::support::{Project, Run, rehearsal};

const NODE_PORT: u16 = 30080;

pub fn bake(project: &Project, engine: &str, base: &str, words: &str) {
    let mut command = project.command(&["bake", "--no-provenance", "--engine", engine]);
    command.args(words.split(' ')).arg("--base");
    command.arg(rehearsal::slow_base(base)).succeeds();
}

/// The gateway, from which the test makes its own requests, is outside `nodeSubnets`.
fn dual_stack_pair() -> Project {
    let node = |role: &str, number: u8| {
        let addresses = [
            format!("10.77.0.{number}/24"),
            format!("fd00:77::{number}/64"),
        ];
        json!({
            "roles": [role],
            "address": [format!("10.77.0.{number}"), format!("fd00:77::{number}")],
            "network": {"interface": "host0", "addresses": addresses, "gateway": ["10.77.0.1", "fd00:77::1"]},
        })
    };
    let nodes = json!({"cp1": node("control-plane", 11), "w1": node("worker", 12)});
    let project = roots::project("1.34", nodes);
    roots::amend(&project, |spec| {
        spec["cluster"]["serviceSubnet"] = json!(["10.233.0.0/18", "fd00:1::/112"]);
        spec["cluster"]["podSubnet"] = json!(["10.233.64.0/18", "fd00:2::/56"]);
    });
    project
}

/// Waits until a command prints `wanted`, as rules and routes follow a new pod with a delay.
#[track_caller]
fn await_page(node: &Container, url: &str, wanted: &str) {
    let fetch = format!("until curl -gfsS -m 3 {url}; do sleep 1; done");
    let outcome = node.shell(&format!("timeout 180 sh -c '{fetch}'"));
    assert_eq!(outcome.stdout.trim(), wanted, "{url}: {outcome}");
}

/// kube-proxy listens on a port that nobody needs, which shows whether the firewall is at work. This waits, because
/// firewalld loads its rules only after systemd counts it as started.
#[track_caller]
fn assert_is_filtering(node: &Container, peer: &Container, address: &str) {
    let health = format!("curl -s -m 2 -o /dev/null http://{address}:10256/healthz");
    assert_eq!(node.shell(&health).code, Some(0));
    let blocked = peer.shell(&format!(
        "timeout 60 sh -c 'while {health}; do sleep 1; done'"
    ));
    let rules = || node.shell("journalctl --no-pager --unit firewalld --unit ufw");
    assert_eq!(blocked.code, Some(0), "nothing is blocked: {}", rules());
}

/// Starts a pod that serves its node's name, and returns its URL in each address family.
fn serve_name(api: &Api, node: &str) -> Vec<String> {
    let script = format!("echo {node} >/tmp/index.html && exec httpd -f -p 8080 -h /tmp");
    workload::run(api, &format!("on-{node}"), node, &script);
    let pod = api.kubectl(&format!("get pod on-{node} --output=json"));
    let pod: Value = serde_json::from_str(&pod.stdout).unwrap();
    let address = |index: usize| pod["status"]["podIPs"][index]["ip"].as_str().unwrap();
    vec![
        format!("http://{}:8080/", address(0)),
        format!("http://[{}]:8080/", address(1)),
    ]
}

/// Whether a port accepts a connection from the gateway.
fn is_open_to_outside(site: &TestNetwork, address: &str, port: u16) -> bool {
    let mut connect = site.network.command("timeout");
    connect.args(["3", "bash", "-c", &format!(": </dev/tcp/{address}/{port}")]);
    connect.outcome().code == Some(0)
}

fn assert_node_port_answers(site: &TestNetwork, api: &Api) {
    let service = json!({
        "apiVersion": "v1", "kind": "Service", "metadata": {"name": "outside"},
        "spec": {
            "type": "NodePort", "ipFamilyPolicy": "RequireDualStack", "selector": {"app": "web"},
            "ports": [{"port": 8080, "nodePort": NODE_PORT}],
        },
    });
    api.apply("outside", &service);
    for address in ["10.77.0.11", "10.77.0.12", "fd00:77::11", "fd00:77::12"] {
        let milestone = format!("the NodePort answers at {address}");
        api.wait(&milestone, "get service outside", |_| {
            is_open_to_outside(site, address, NODE_PORT)
        });
    }
}

/// With `subnets`, the kubelet and etcd must be closed to the gateway, and without them open.
fn pods_cross_firewalls([of_control_plane, of_worker]: [&str; 2], subnets: &[&str]) {
    let project = dual_stack_pair();
    roots::amend(&project, |spec| {
        spec["defaults"]["firewall"] = json!({"nodeSubnets": subnets})
    });
    for (node, firewall) in [("cp1", of_control_plane), ("w1", of_worker)] {
        let base = format!("firewalls/{firewall}.raw");
        bake(
            &project,
            "direct",
            &base,
            &format!("--node {node} -o {node}.raw"),
        );
    }
    let site = TestNetwork::create();
    let [cp1, w1] = ["cp1", "w1"]
        .map(|name| Container::boot(&site, name, project.path(&format!("{name}.raw")), None));
    let mut api = Api::new(&site, &project, "1.34");
    api.patience = Duration::from_secs(450);
    api.wait_for_nodes(&["cp1", "w1"]);
    workload::serve(&api, "cp1");
    workload::visit(&api, "visitor", "w1");
    assert_node_port_answers(&site, &api);

    for (name, node, firewall, peer, address) in [
        ("cp1", &cp1, of_control_plane, &w1, "10.77.0.11"),
        ("w1", &w1, of_worker, &cp1, "10.77.0.12"),
    ] {
        let urls = serve_name(&api, name);
        let reload = if firewall == "ufw" {
            "ufw reload"
        } else {
            "firewall-cmd --reload"
        };
        for command in ["true", reload, &format!("systemctl restart {firewall}")] {
            let outcome = node.shell(command);
            assert_eq!(outcome.code, Some(0), "{command}: {outcome}");
            assert_is_filtering(node, peer, address);
            for url in &urls {
                await_page(peer, url, name);
            }
        }
        assert_eq!(
            is_open_to_outside(&site, address, 10250),
            subnets.is_empty()
        );
        assert_eq!(node.shell("systemctl --failed --no-legend").stdout, "");
    }
    assert_eq!(
        is_open_to_outside(&site, "10.77.0.11", 2379),
        subnets.is_empty()
    );
    assert_ne!(
        w1.shell("curl -sk -m 3 https://10.77.0.11:2380").code,
        Some(28)
    );
}

#[test(tier = Bases, needs = [roots::NEEDS, FullRun(&[Lab("firewalls")])])]
fn pods_cross_firewalld_and_ufw_by_default() {
    pods_cross_firewalls(["firewalld", "ufw"], &[]);
}

#[test(tier = Bases, needs = [roots::NEEDS, FullRun(&[Lab("firewalls")])])]
fn pods_cross_ufw_and_firewalld_that_admit_only_nodes() {
    pods_cross_firewalls(["ufw", "firewalld"], &["10.77.0.8/29", "fd00:77::10/124"]);
}
