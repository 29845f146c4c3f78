//! These tests cover what a bake opens in a firewall, and what it reports.

use super::enabled;
use crate::cli::{CLUSTER, assert_has, with_settings};
use crate::stock::Stock;
use crate::support::Project;

const POLICY: &str = "/etc/firewalld/policies/nodebake-node.xml";
const HOOK: &str = "/etc/ufw/after.init";

/// Renders a node for ufw, and returns its rules and the warnings.
fn ufw_rules(node: &str, settings: &[&str]) -> (String, String) {
    let project = Project::new(CLUSTER);
    project.write(
        "chart/Chart.yaml",
        "{apiVersion: v2, name: net, version: 1.0.0}",
    );
    project.write(
        "chart/templates/a.yaml",
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}",
    );
    let words = ["render", "--tags", "firewall", "-n", node, "-o", "out"];
    let settings = [&["defaults.firewall.manager=ufw"], settings].concat();
    let outcome = project.run(&with_settings(&words, &settings));
    assert_eq!(outcome.code, Some(0), "{outcome}");
    (
        project.read("out/etc/nodebake/settings/nodebake-ufw"),
        outcome.stderr,
    )
}

#[test]
fn the_openings_follow_the_role_and_the_features() {
    let (worker, _) = ufw_rules("w1", &["cluster.nodePortRange=31000-31999"]);
    let inputs: Vec<_> = worker
        .lines()
        .filter_map(|line| line.split_once("ufw-before-input "))
        .map(|(_, rule)| rule)
        .collect();
    assert_eq!(
        inputs,
        [
            "-p tcp --dport 31000:31999",
            "-p udp --dport 31000:31999",
            "-s 10.0.0.0/8 -p tcp --dport 10250:10250",
            "-s 172.16.0.0/12 -p tcp --dport 10250:10250",
            "-s 192.168.0.0/16 -p tcp --dport 10250:10250",
            "-s 10.233.64.0/18 -p tcp --dport 10250:10250",
        ]
    );

    let (control_plane, _) = ufw_rules(
        "cp1",
        &[
            "cluster.vip.address=10.77.0.10",
            "cluster.apiPort=7443",
            "defaults.kubeProxy.mode=ipvs",
            "defaults.kubelet.config.port=10260",
            "defaults.firewall.nodeSubnets=[10.77.0.0/24]",
            "defaults.firewall.ports=[9100-9110/tcp, ipip]",
        ],
    );
    assert_has(
        &control_plane,
        &[
            "input -p tcp --dport 7443:7443",
            "input -s 10.77.0.0/24 -p tcp --dport 2379:2380",
            "input -s 10.77.0.0/24 -p 112",
            "input -s 10.233.64.0/18 -p tcp --dport 10260:10260",
            "input -s 10.77.0.0/24 -p tcp --dport 9100:9110",
            "input -s 10.77.0.0/24 -p 4",
            "input -s 10.233.64.0/18 -d 10.233.0.0/18",
            "forward -s 10.77.0.0/24 -d 10.233.64.0/18",
        ],
    );
    assert!(!control_plane.contains("64.0/18 -p tcp --dport 2379"));
}

#[test]
fn under_kubeadm_a_clone_may_be_a_control_plane_and_the_pod_network_must_be_named() {
    let kubeadm = "kubernetes.bootstrap=kubeadm";
    let (rules, warnings) = ufw_rules("pool", &[kubeadm]);
    assert_has(&rules, &["6443", "2379"]);
    assert!(!rules.contains("10.233."), "{rules}");
    assert_has(&warnings, &["cluster.podSubnet", "firewall.ports"]);

    let stated = [
        kubeadm,
        "cluster.podSubnet=10.244.0.0/16",
        "defaults.firewall.ports=[4789/udp]",
    ];
    let (rules, warnings) = ufw_rules("pool", &stated);
    assert_has(&rules, &["-p udp --dport 4789", "forward -s 10.244.0.0/16"]);
    assert!(!warnings.contains("warning"), "{warnings}");
}

#[test(needs = [Lab("addons")])]
fn each_network_plugin_has_its_ports() {
    for (plugin, ports) in [
        ("flannel", ["udp --dport 8472"].as_slice()),
        ("cilium", &["udp --dport 8472", "tcp --dport 4240"]),
        ("calico", &["udp --dport 4789", "tcp --dport 5473"]),
    ] {
        let plugin = format!("cluster.networkPlugin={plugin}");
        let (rules, warnings) = ufw_rules("w1", &[&plugin, "cluster.networkChart.chart=chart"]);
        assert_has(&rules, ports);
        assert!(!warnings.contains("firewall.ports"), "{warnings}");
    }
}

#[test]
fn of_public_addresses_only_those_of_the_nodes_reach_etcd() {
    let settings = ["nodes.w1.address=203.0.113.21", "nodes.pool.roles=[worker]"];
    let (rules, warnings) = ufw_rules("cp1", &settings);
    assert_has(
        &rules,
        &["input -s 203.0.113.21/32 -p tcp --dport 2379:2380"],
    );
    assert!(!rules.contains("input -p tcp --dport 2379"), "{rules}");
    assert_has(&warnings, &["firewall.nodeSubnets", "203.0.113.21"]);
}

#[test]
fn a_port_without_its_protocol_is_refused() {
    let project = Project::new(CLUSTER);
    let said = project.refused(&["plan", "--set", "defaults.firewall.ports=['4789']"]);
    assert_has(&said, &["firewall.ports", "such as 4789/udp"]);
}

#[test(needs = [Stock::NEEDS])]
fn only_a_firewall_that_starts_is_opened_and_the_others_are_reported() {
    let units = ["firewalld", "ufw", "nftables"].map(enabled).concat();
    let stock = Stock::new(&format!(
        "{units} put etc/ufw/ufw.conf ENABLED=no; put etc/nftables.conf '# policy drop'"
    ));
    assert_eq!(stock.bake("w1", "", &[]), "");
    assert_has(
        &stock.text(POLICY),
        &[r#"<port port="10250" protocol="tcp"/>"#],
    );
    stock.assert_gone(HOOK);
    stock.bake("w1", "", &["defaults.services.disable=[firewalld]"]);
    stock.assert_gone(POLICY);

    stock.change(&format!(
        "put etc/ufw/ufw.conf ENABLED=yes; put .{HOOK} own; chmod +x .{HOOK}
        put etc/nftables.conf 'type filter hook input priority 0; policy drop;'
        mkdir -p usr/lib/firewalld/zones"
    ));
    let said = stock.bake("w1", "", &[]);
    assert_has(
        &said,
        &[
            "older than 0.9",
            "after.init is already in use",
            "/etc/nftables.conf",
            "10250/tcp",
        ],
    );
    assert_eq!(stock.text(HOOK), "own\n");

    assert_eq!(
        stock.bake("w1", "", &["defaults.firewall.manager=none"]),
        ""
    );
    stock.assert_gone(POLICY);
}
