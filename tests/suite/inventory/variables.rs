//! These tests check which settings kubespray's variables become.

use serde_json::{Value, json};

use super::{VERSION, assert_says, project, spec};
use crate::support::Run;
use crate::support::{Project, repository};

const HOSTS: &str = "[kube_control_plane]\ncp1 ip=10.0.0.1\n[kube_node]\nw1 ip=10.0.0.2\n";
const VAULT: &str = "$ANSIBLE_VAULT;1.1;AES256\n3031\n";

fn with_vars(hosts: &str, vars: &str) -> (Value, String) {
    let project = project(&[("hosts", hosts), ("group_vars/k8s_cluster.yml", vars)]);
    spec(&project, &["-i", "hosts", VERSION[0], VERSION[1]])
}

#[test]
fn the_example_renders_every_node() {
    let project = Project::empty();
    let mut copy = std::process::Command::new("cp");
    copy.arg("-r")
        .arg(repository("examples/inventory"))
        .arg(project.root())
        .succeeds();
    let inventory = ["--inventory", "inventory/hosts.ini"];
    let render = [
        "render",
        "--all",
        "--skip-tags",
        "artifacts",
        "--state",
        "state",
        "-o",
        "out",
    ];
    project.ok(&[&render[..], &inventory].concat());
    assert_says(
        &project.read("out/w23/etc/kubernetes/kubelet-config.yaml"),
        &["maxPods: 50"],
    );
    assert_says(
        &project.read("out/w21/etc/kubernetes/kubelet.env"),
        &["10.77.0.21", "zone=rack1"],
    );
    assert_says(
        &project.read("out/w22/etc/nginx/nginx.conf"),
        &["10.77.0.11:6443", "10.77.0.13:6443"],
    );
    assert_eq!(project.path("out").read_dir().unwrap().count(), 6);
}

#[test]
fn variables_become_settings() {
    #[rustfmt::skip]
    let table = [
        ("cluster_name: edge.example.org", "/cluster/dnsDomain", json!("edge.example.org")),
        ("{cluster_name: edge, dns_domain: k8s.test}", "/cluster/dnsDomain", json!("k8s.test")),
        ("kube_pods_subnet: 10.244.0.0/16", "/cluster/podSubnet", json!("10.244.0.0/16")),
        ("{kube_service_addresses: 10.96.0.0/16, skydns_server: \"{{ kube_service_subnets.split(',') | first | ansible.utils.ipaddr('net') | ipaddr(3) | ipaddr('address') }}\"}", "/cluster/dns/address", json!("10.96.0.3")),
        ("{dns_mode: manual, manual_dns_server: 10.0.0.53}", "/cluster/dns", json!({"coredns": false, "address": "10.0.0.53", "upstreams": []})),
        ("loadbalancer_apiserver: {address: 10.0.0.9, port: 8443}", "/cluster/endpoint", json!("10.0.0.9:8443")),
        ("{loadbalancer_apiserver: {address: 10.0.0.9}, apiserver_loadbalancer_domain_name: lb.test}", "/cluster/endpoint", json!("lb.test:6443")),
        ("{loadbalancer_apiserver: {address: 10.0.0.9}, apiserver_loadbalancer_domain_name: lb.test, supplementary_addresses_in_ssl_keys: [a.test]}", "/cluster/apiSans", json!(["a.test", "10.0.0.9"])),
        ("{loadbalancer_apiserver_localhost: false, kube_apiserver_port: 443}", "/cluster/endpoint", json!("10.0.0.1:443")),
        ("kube_feature_gates: [A=true, B=False]", "/cluster/featureGates", json!({"A": true, "B": false})),
        ("{kube_image_repo: r.test, pod_infra_image_tag: 3.10}", "/kubernetes/images/pause", json!("r.test/pause:3.10")),
        ("{docker_image_repo: r.test, nginx_image_tag: '1.27'}", "/kubernetes/images/nginx", json!("r.test/library/nginx:1.27")),
        ("kube_network_plugin: cilium", "/cluster/networkPlugin", json!("none")),
        ("kube_cert_dir: '{{ kube_config_dir }}/pki'", "/nodes/w1/paths/certs", json!("/etc/kubernetes/pki")),
        ("kube_override_hostname: '{{ inventory_hostname }}.test'", "/nodes/w1.test/address", json!("10.0.0.2")),
        ("{kubelet_max_pods: '200', kube_cpu_reserved: 1, kubelet_fail_swap_on: 'no'}", "/nodes/w1/kubelet/config", json!({"maxPods": 200, "kubeReserved": {"cpu": "1"}, "failSwapOn": false})),
        ("kubelet_custom_flags: ['--v=3', '--root-dir /data', '--image-gc-high-threshold=70 --enable-server']", "/nodes/w1/kubelet/extraArgs", json!({"v": "3", "root-dir": "/data", "image-gc-high-threshold": "70", "enable-server": "true"})),
        ("{authorization_modes: [Node, RBAC], kube_kubeadm_apiserver_extra_args: {profiling: False}}", "/nodes/cp1/apiServer/extraArgs", json!({"authorization-mode": "Node,RBAC", "profiling": "false"})),
        ("kube_apiserver_enable_admission_plugins: [AlwaysPullImages]", "/nodes/cp1/apiServer/extraArgs/enable-admission-plugins", json!("AlwaysPullImages")),
        ("node_labels: {a: true, b: null}", "/nodes/w1/labels", json!({"a": "true", "b": ""})),
        ("additional_sysctl: [{name: vm.swappiness, value: 1}]", "/nodes/w1/kernel/sysctls", json!({"vm.swappiness": "1"})),
        ("kube_proxy_remove: true", "/nodes/w1/kubeProxy/enabled", json!(false)),
        ("{ansible_os_family: RedHat, container_manager: crio}", "/nodes/w1/osFamily", json!("redhat")),
    ];
    for (vars, pointer, expected) in table {
        let (spec, said) = with_vars(HOSTS, vars);
        assert_eq!(spec.pointer(pointer), Some(&expected), "{vars}");
        assert!(!said.contains("ignored"), "{said}");
    }
}

#[test]
fn a_hosts_address_falls_back_as_in_kubespray() {
    let hosts = "[kube_control_plane]\ncp1 ip=10.0.0.1 access_ip=192.0.2.1 ansible_host=192.0.2.9\n[kube_node]\n\
        w1 access_ip=10.0.0.2 ansible_host=192.0.2.8\nw2 ansible_ssh_host=10.0.0.3\n10.0.0.4\nw3 ansible_host=127.0.0.1\n";
    let (spec, said) = with_vars(hosts, "");
    let addresses =
        ["cp1", "w1", "w2", "10.0.0.4", "w3"].map(|name| &spec["nodes"][name]["address"]);
    assert_eq!(
        json!(addresses),
        json!(["10.0.0.1", "10.0.0.2", "10.0.0.3", "10.0.0.4", []])
    );
    assert_eq!(spec["cluster"]["apiSans"], json!(["192.0.2.1"]));
    assert_says(
        &said,
        &["no address for w3", "access_ip differs from ip for cp1"],
    );
}

#[test]
fn ipv6_variables_count_only_when_the_stack_is_on() {
    let hosts = "[kube_control_plane]\ncp1 ip=10.0.0.1 ip6=fd00::1\n";
    let vars = "kube_pods_subnet_ipv6: fd01::/112\nkube_network_node_prefix_ipv6: 120\n";
    let (off, _) = with_vars(hosts, vars);
    assert_eq!(off["nodes"]["cp1"]["address"], "10.0.0.1");
    assert_eq!(off["cluster"]["podSubnet"], "10.233.64.0/18");
    let (dual, _) = with_vars(hosts, &format!("{vars}enable_dual_stack_networks: true"));
    assert_eq!(
        dual["nodes"]["cp1"]["address"],
        json!(["10.0.0.1", "fd00::1"])
    );
    assert_eq!(
        dual["cluster"]["podSubnet"],
        json!(["10.233.64.0/18", "fd01::/112"])
    );
    assert_eq!(dual["cluster"]["nodePrefixIpv6"], 120);
    let (only, _) = with_vars(hosts, &format!("{vars}ipv6_stack: true\nipv4_stack: false"));
    assert_eq!(only["nodes"]["cp1"]["address"], "fd00::1");
    assert_eq!(only["cluster"]["podSubnet"], "fd01::/112");
}

#[test]
fn the_inventory_changes_only_what_it_states() {
    let own = "apiVersion: nodebake/v1\nkubernetes: {version: v1.30.3}\ncluster: {name: mine, apiPort: 7443, apiSans: [a.test]}\n\
        defaults: {kubelet: {config: {maxPods: 20, podsPerCore: 5}}}\nnodes: {w1: {labels: {a: b}}, pool: {}}\n";
    let vars = "kube_version: 1.34.3\nkubelet_max_pods: 30\nkube_apiserver_port: 443\ncluster_name:\nsupplementary_addresses_in_ssl_keys: []\n";
    let project = project(&[
        ("nodebake.yaml", own),
        ("hosts", HOSTS),
        ("group_vars/all.yml", vars),
        ("host_vars/w1.yml", "kube_version: v1.33.4"),
    ]);
    let (spec, _) = spec(&project, &["-i", "hosts", "--set", "cluster.apiPort=8443"]);
    let cluster = &spec["cluster"];
    let nodes = &spec["nodes"];
    assert_eq!(
        json!([cluster["name"], cluster["apiPort"], cluster["apiSans"]]),
        json!(["mine", 8443, ["a.test"]])
    );
    assert_eq!(spec["kubernetes"]["version"], "v1.34.3");
    assert_eq!(nodes["w1"]["kubernetes"]["version"], "v1.33.4");
    assert_eq!(
        nodes["w1"]["kubelet"]["config"],
        json!({"maxPods": 30, "podsPerCore": 5})
    );
    assert_eq!(nodes["w1"]["labels"], json!({"a": "b"}));
    assert_eq!(nodes["pool"]["kubelet"]["config"]["maxPods"], 20);
}

#[test]
fn what_is_not_needed_is_named_and_never_evaluated() {
    let vars = "token: \"{{ lookup('password', 'x') }}\"\nbroken: '{{ ('\nsecret: !vault |\n  $ANSIBLE_VAULT;1.1;AES256\n  3031\n\
        root: /opt\nbin_dir: '{{ root }}/bin'\nenable_nodelocaldns: true\n";
    let hosts = format!("bastion\n{HOSTS}[all:vars]\nansible_password=hunter2\n");
    let project = project(&[
        ("hosts", &hosts),
        ("group_vars/all/main.yml", vars),
        ("group_vars/all/vault.yml", VAULT),
    ]);
    let (spec, said) = spec(&project, &["-i", "hosts", VERSION[0], VERSION[1]]);
    assert_says(
        &said,
        &[
            "hosts: ignored variables: ansible_password, broken, secret, token\n",
            "vault.yml: not read, because it is encrypted",
            "main.yml:8: enable_nodelocaldns=true is not supported",
            "nor kube_node: bastion",
        ],
    );
    assert!(!format!("{spec}{said}").contains("hunter2"));
}

#[test]
fn etcd_on_other_machines_is_an_external_etcd() {
    let project = project(&[(
        "hosts",
        &format!("{HOSTS}[etcd]\ne1 ip=10.0.0.5\ne2.test\n"),
    )]);
    let args = ["-i", "hosts", VERSION[0], VERSION[1]];
    let said = project.refused(&[&["spec"], &args[..]].concat());
    assert_says(
        &said,
        &["hosts:5: the group etcd is separate", "`ca` is required"],
    );
    project.write(
        "nodebake.yaml",
        "apiVersion: nodebake/v1\ncluster: {etcd: {external: {ca: a, cert: b, key: c}}}",
    );
    let (spec, _) = spec(&project, &args);
    assert_eq!(
        spec["cluster"]["etcd"]["external"]["endpoints"],
        json!(["10.0.0.5:2379", "e2.test:2379"])
    );
    assert_eq!(spec["nodes"].as_object().unwrap().len(), 2);
}

#[test]
fn each_of_thousands_of_hosts_may_ask_whether_it_is_in_a_group() {
    let project = Project::empty();
    project.write(
        "hosts.ini",
        "[kube_control_plane]\ncp ip=10.0.0.1\n[etcd]\ncp\n[kube_node]\nw[1:6000]\n[all:vars]\nkube_version=v1.34.3\nkube_pods_subnet=10.128.0.0/10\n",
    );
    project.write(
        "group_vars/all.yml",
        "kubelet_max_pods: \"{{ 50 if inventory_hostname in groups['kube_node'] and inventory_hostname not in groups.kube_node[:1] else groups.kube_node | length }}\"\n",
    );
    let plan = |node: &str| {
        project.ok(&[
            "render",
            "-i",
            "hosts.ini",
            "-n",
            node,
            "--skip-tags",
            "artifacts",
            "-o",
            node,
        ])
    };
    plan("w6000");
    crate::cli::assert_has(
        &crate::bake::sh(&project, "grep -rh maxPods w6000"),
        &["maxPods: 50"],
    );
}
