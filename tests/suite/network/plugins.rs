//! These tests install Flannel, Cilium and Calico, both by one line of the spec and as listed
//! add-ons.

use serde_json::{Value, json};

use crate::cli::assert_has;
use crate::silent::charts::{serve_chart, with_tools};
use crate::silent::{RENDER, project, render};
use crate::support::{Project, Run};

const NETWORK_FILE: &str = "out/cp1/etc/kubernetes/first-boot/40-network.yaml";
const DUAL_STACK: &str =
    "podSubnet: [10.233.64.0/18, 'fd00:2::/56'], serviceSubnet: [10.233.0.0/18, 'fd00:1::/112']";

/// Writes a chart that shows the values which it is given, and runs one image.
fn write_chart(project: &Project, name: &str, version: &str) {
    let chart = format!("apiVersion: v2\nname: {name}\nversion: {version}\n");
    project.write(&format!("{name}/Chart.yaml"), chart);
    let objects = "apiVersion: v1
kind: ConfigMap
metadata: {name: values}
data:
  values: {{ toJson .Values | b64enc }}
---
apiVersion: v1
kind: Pod
metadata: {name: agent}
spec: {hostNetwork: true, containers: [{name: agent, image: 'plugins.example/agent:1'}]}
";
    project.write(&format!("{name}/templates/all.yaml"), objects);
}

fn given_values(project: &Project) -> Value {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let text = project.read(NETWORK_FILE);
    let encoded = text
        .lines()
        .find_map(|line| line.strip_prefix("  values: "));
    serde_json::from_slice(&BASE64_STANDARD.decode(encoded.unwrap()).unwrap()).unwrap()
}

/// Returns the values that the plugin's chart gets. `cluster` has more keys of that section of the
/// spec, and `more` has more sections.
fn values_for(plugin: &str, cluster: &str, more: &str) -> Value {
    let spec = format!(
        "cluster: {{networkPlugin: {plugin}, networkChart: {{chart: chart}}, {cluster}}}\n{more}"
    );
    let project = project("v1.34.3", &spec);
    write_chart(&project, "chart", "1.0.0");
    with_tools(&project, &[&RENDER[..], &["--strict"]].concat()).succeeds();
    given_values(&project)
}

#[test(needs = [Lab("addons")])]
fn each_plugins_chart_is_given_the_clusters_values() {
    const NO_PROXY: &str = "defaults: {kubeProxy: {enabled: false}}";
    let flannel = values_for("flannel", "podSecurity: {enforce: restricted}", "");
    assert_eq!(flannel["podCidr"], "10.233.64.0/18");

    let cilium = values_for("cilium", "", "");
    assert_eq!(
        cilium["ipam"]["operator"]["clusterPoolIPv4PodCIDRList"],
        json!(["10.233.64.0/18"])
    );
    assert_eq!(cilium["kubeProxyReplacement"], false);
    let cilium = values_for("cilium", "endpoint: 'api.example.org:443'", NO_PROXY);
    assert_eq!(cilium["kubeProxyReplacement"], true);
    assert_eq!(cilium["k8sServiceHost"], "api.example.org");
    assert_eq!(cilium["k8sServicePort"], 443);

    let calico = values_for("calico", "", NO_PROXY);
    let network = &calico["installation"]["calicoNetwork"];
    assert_eq!(network["ipPools"][0]["cidr"], "10.233.64.0/18");
    assert_eq!(network["linuxDataplane"], "BPF");
    assert_eq!(calico["kubernetesServiceEndpoint"]["host"], "10.77.0.11");
}

#[test(needs = [Lab("addons")])]
fn both_families_of_a_dual_stack_reach_the_chart() {
    let spec = format!(
        "apiVersion: nodebake/v1
kubernetes: {{version: v1.34.3}}
cluster: {{networkPlugin: flannel, networkChart: {{chart: chart}}, {DUAL_STACK}}}
nodes: {{cp1: {{roles: [control-plane], address: [10.77.0.11, 'fd00:77::11']}}}}"
    );
    let project = Project::new(&spec);
    write_chart(&project, "chart", "1.0.0");
    with_tools(&project, &RENDER).succeeds();
    let values = given_values(&project);
    assert_eq!(values["podCidr"], "10.233.64.0/18");
    assert_eq!(values["podCidrv6"], "fd00:2::/56");
}

#[test(needs = [Lab("addons")])]
fn the_pinned_chart_is_locked_its_images_are_preloaded_and_its_values_can_be_overridden() {
    let home = Project::empty();
    write_chart(&home, "tigera-operator", "v3.32.1");
    let server = serve_chart(&home, "tigera-operator");
    let chart = format!(
        "{{repository: '{}', values: {{installation: {{flexVolumePath: /own}}}}}}",
        server.url()
    );
    let project = project(
        "v1.34.3",
        &format!("cluster: {{networkPlugin: calico, networkChart: {chart}}}"),
    );
    with_tools(&project, &RENDER).succeeds();
    let installation = &given_values(&project)["installation"];
    assert_eq!(installation["flexVolumePath"], "/own");
    assert_eq!(installation["calicoNetwork"]["bgp"], "Disabled");
    assert_has(
        &project.read("nodebake.lock"),
        &["/tigera-operator?version=v3.32.1\" = \"sha256:"],
    );

    // With downloaded programs, Calico needs no local `calico`.
    let plan = with_tools(&project, &["plan", "--node=w1"]).succeeds();
    assert_has(
        &plan,
        &[
            "plugins.example/agent:1",
            "quay.io/calico/node:v3.32.1",
            "skip calico-binaries",
        ],
    );
}

fn config_map(name: &str, data: Value) -> String {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data})
        .to_string()
}

fn flannel(network: &str) -> String {
    config_map(
        "kube-flannel-cfg",
        json!({"net-conf.json": json!({"Network": network}).to_string()}),
    )
}

fn cilium(pool: &str, replaces_kube_proxy: &str) -> String {
    let data =
        json!({"cluster-pool-ipv4-cidr": pool, "kube-proxy-replacement": replaces_kube_proxy});
    config_map("cilium-config", data)
}

#[test]
fn a_listed_plugin_that_cannot_work_is_refused_with_the_setting_to_use() {
    const OURS: &str = "10.233.64.0/18";
    let calico = "apiVersion: operator.tigera.io/v1\nkind: Installation\nmetadata: {name: default}\nspec: {}";
    let rows = [
        ("", flannel("10.244.0.0/16"), "podCidr, to 10.233.64.0/18"),
        (
            "",
            cilium("10.0.0.0/8", "false"),
            "clusterPoolIPv4PodCIDRList to 10.233.64.0/18",
        ),
        ("", calico.to_owned(), "ipPools[].cidr to 10.233.64.0/18"),
        (
            "networkPlugin: bridge",
            flannel(OURS),
            "set `cluster.networkPlugin: flannel`",
        ),
        ("", cilium(OURS, "true"), "kubeProxy.enabled: false"),
    ];
    for (setting, manifest, words) in rows {
        let project = project(
            "v1.34.3",
            &format!("cluster: {{addons: [plugin.yaml], {setting}}}"),
        );
        project.write("plugin.yaml", manifest);
        let outcome = render(&project);
        assert_eq!(outcome.code, Some(2), "{words}: {outcome}");
        assert_has(&outcome.stderr, &["plugin.yaml", words]);
    }
    let project = project(
        "v1.34.3",
        "cluster: {addons: [{chart: chart, values: {k8sServiceHost: auto}}]}",
    );
    write_chart(&project, "chart", "1.0.0");
    assert_has(
        &project.refused(&RENDER),
        &["k8sServiceHost: auto", "networkPlugin: cilium"],
    );
}

#[test]
fn a_listed_plugin_is_not_added_twice() {
    let project = project(
        "v1.34.3",
        "cluster: {networkPlugin: flannel, addons: [plugin.yaml]}",
    );
    project.write("plugin.yaml", flannel("10.233.64.0/18"));
    project.ok(&[&RENDER[..], &["--strict"]].concat());
    assert!(!project.path(NETWORK_FILE).exists());
    assert_has(
        &project.read("out/cp1/etc/kubernetes/first-boot/50-000-plugin.yaml"),
        &["kube-flannel-cfg"],
    );
}

#[test]
fn a_windows_kube_proxy_without_its_networks_name_is_reported() {
    let project = project("v1.34.3", "  win: {os: windows, address: 10.77.0.41}");
    assert_has(
        &render(&project).stderr,
        &["warning: ", "winkernel.networkName"],
    );
}
