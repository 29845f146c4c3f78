//! Checks a network plugin among the add-ons against the cluster's own settings.

use ipnet::IpNet;
use nodebake_core::document::manifest::{items, text};
use nodebake_core::error::bad_input;
use nodebake_core::report::Warning;
use serde_json::Value;

use crate::node::inputs::manifests::{Object, containers};
use crate::node::inputs::network_plugins::{self, CILIUM_CONFIG, FoundPlugin};
use crate::node::network::{has_own_config, needs_overlay_network};
use crate::node::steps::Context;
use crate::spec::NetworkPlugin;

/// The pool that Calico uses if none is configured. Calico would read kubeadm's ConfigMap, but a static cluster
/// has none.
const CALICO_DEFAULT_POOL: &str = "192.168.0.0/16";

pub fn check_choice(cx: &Context) {
    let cluster = cx.node.cluster;
    let spec = &cluster.spec;
    let addons = &cx.user_files.addons;
    let has_own =
        !network_plugins::find(addons).is_empty() || spec.nodes.values().any(has_own_config);
    let is_none_by_default = spec.cluster.network_plugin.is_none() && !cluster.has_bridge();
    if is_none_by_default
        && !has_own
        && cluster.plugin_chart().is_none()
        && needs_overlay_network(spec)
    {
        cx.warn(spec.warning(
            &["cluster", "networkPlugin"],
            "the provider drops packets with a pod's address, so the default is `none`, and no node is Ready until the cluster has a network plugin",
            "set this to flannel, cilium or calico, or to none if you install a plugin yourself",
        ));
    }
    let has_no_chart = !addons.iter().any(|addon| addon.is_network_chart);
    if has_no_chart && spec.cluster.network_chart != Default::default() {
        cx.warn(spec.warning(
            &["cluster", "networkChart"],
            "this has no effect, as nodebake adds no network plugin's chart to this cluster",
            "remove it, or set cluster.networkPlugin to flannel, cilium or calico and take that plugin out of `addons`",
        ));
    }
}

pub fn check(cx: &Context) {
    let addons = &cx.user_files.addons;
    for found in network_plugins::find(addons) {
        check_beside_own(cx, &found);
    }
    let objects: Vec<&Object> = addons.iter().flat_map(|addon| &addon.objects).collect();
    for object in &objects {
        match (object.kind.as_str(), object.name.as_str()) {
            ("ConfigMap", "kube-flannel-cfg") => flannel(cx, object),
            ("ConfigMap", CILIUM_CONFIG) => cilium(cx, object, &objects),
            ("Installation", "default") => calico_operator(cx, object),
            ("DaemonSet", "calico-node") => calico_manifest(cx, object, &objects),
            _ => {}
        }
    }
}

/// Refuses the setting for a new cluster. A running cluster gets only a warning, because it may work anyway and
/// could not apply the remedy safely.
fn refuse_if_new(cx: &Context, warning: Warning) {
    if cx.node.cluster.network.is_new {
        cx.refuse(bad_input!("{warning}"));
    } else {
        cx.warn(warning);
    }
}

/// Reports a network plugin among the add-ons that conflicts with the plugin which nodebake installs.
fn check_beside_own(cx: &Context, found: &FoundPlugin) {
    let cluster = cx.node.cluster;
    let own = cluster.network.plugin;
    let is_installed = cluster.has_bridge() || cluster.plugin_chart().is_some();
    if !is_installed || found.plugin == Some(own) {
        return;
    }
    let setting = found.plugin.unwrap_or(NetworkPlugin::None);
    let remedy = format!("remove the add-on, or set `cluster.networkPlugin: {setting}`");
    match found.name {
        Some(name) => cx.refuse(bad_input!(
            "{}: this is {name}, and the cluster's pod network is `{own}`; {remedy}",
            found.place
        )),
        None => {
            let cause = format!(
                "this seems to be a network plugin, and the cluster's pod network is `{own}`"
            );
            cx.warn(Warning::new(found.place, cause, remedy));
        }
    }
}

fn pod_subnet(cx: &Context, is_ipv6: bool) -> Option<IpNet> {
    let mut subnets = cx
        .node
        .cluster_settings()
        .pod_subnet
        .iter()
        .map(|subnet| subnet.0);
    subnets.find(|subnet| subnet.addr().is_ipv6() == is_ipv6)
}

/// Flannel takes each node's range from the Node, and exits if that is outside its own network.
fn flannel(cx: &Context, config: &Object) {
    let settings = config
        .text("/data/net-conf.json")
        .and_then(|json| serde_json::from_str::<Value>(json).ok());
    for (key, value, is_ipv6) in [
        ("Network", "podCidr", false),
        ("IPv6Network", "podCidrv6", true),
    ] {
        let network = settings
            .as_ref()
            .and_then(|settings| settings.get(key)?.as_str()?.parse::<IpNet>().ok());
        if let Some((network, subnet)) = network.zip(pod_subnet(cx, is_ipv6))
            && !network.contains(&subnet)
        {
            cx.refuse(bad_input!(
                "{}: Flannel would exit, as its {key} is {network} and cluster.podSubnet is {subnet}; set its {key}, or its chart's value {value}, to {subnet}. `cluster.networkPlugin: flannel` does that for you, and replaces the add-on",
                config.place
            ));
        }
    }
}

/// Checks that the plugin's address `pool` is inside the pod subnet. `setting` names what the user would
/// change, and `plugin` is the plugin's value in `cluster.networkPlugin`.
fn check_pool(cx: &Context, object: &Object, pool: &str, setting: &str, plugin: NetworkPlugin) {
    let Ok(pool) = pool.parse::<IpNet>() else {
        return;
    };
    if let Some(subnet) =
        pod_subnet(cx, pool.addr().is_ipv6()).filter(|subnet| !subnet.contains(&pool))
    {
        let cause =
            format!("pods would get addresses from {pool}, and cluster.podSubnet is {subnet}");
        let remedy = format!(
            "for a new cluster, set {setting} to {subnet}. `cluster.networkPlugin: {plugin}` does that for you, and replaces the add-on"
        );
        refuse_if_new(cx, Warning::new(&object.place, cause, remedy));
    }
}

/// The entry of an environment variable in any of a workload's containers.
fn variable_entry<'a>(workload: &'a Object, name: &str) -> Option<&'a Value> {
    let all = workload.pod().into_iter().flat_map(containers);
    let mut entries = all.flat_map(|container| items(container, "/env"));
    entries.find(|entry| entry["name"] == name)
}

/// The variable's value, unless it comes from another object.
fn variable<'a>(workload: &'a Object, name: &str) -> Option<&'a str> {
    text(variable_entry(workload, name)?, "/value")
}

fn cilium(cx: &Context, config: &Object, all: &[&Object]) {
    if config
        .text("/data/ipam")
        .is_none_or(|mode| mode == "cluster-pool")
    {
        for (key, value) in [
            ("ipv4", "clusterPoolIPv4PodCIDRList"),
            ("ipv6", "clusterPoolIPv6PodCIDRList"),
        ] {
            for pool in config
                .text(&format!("/data/cluster-pool-{key}-cidr"))
                .unwrap_or_default()
                .split([' ', ','])
            {
                check_pool(
                    cx,
                    config,
                    pool,
                    &format!("its value ipam.operator.{value}"),
                    NetworkPlugin::Cilium,
                );
            }
        }
    }
    let replaces = matches!(
        config.text("/data/kube-proxy-replacement"),
        Some("true" | "strict")
    );
    let has_kube_proxy = cx.node.cluster.has_kube_proxy();
    if replaces && has_kube_proxy {
        let cause = "Cilium's kubeProxyReplacement is on, and so is kube-proxy";
        refuse_if_new(
            cx,
            Warning::new(
                &config.place,
                cause,
                "set `defaults.kubeProxy.enabled: false`",
            ),
        );
    }
    let agent = all
        .iter()
        .find(|object| object.kind == "DaemonSet" && object.name == "cilium");
    if let Some(agent) = agent {
        check_cilium_finds_api(cx, agent);
    }
}

fn check_cilium_finds_api(cx: &Context, agent: &Object) {
    let has_kube_proxy = cx.node.cluster.has_kube_proxy();
    let lacks_host = !has_kube_proxy && variable_entry(agent, "KUBERNETES_SERVICE_HOST").is_none();
    if lacks_host || variable(agent, "KUBERNETES_SERVICE_HOST") == Some("auto") {
        cx.refuse(bad_input!(
            "{}: Cilium would not find the API; set its values k8sServiceHost and k8sServicePort. `cluster.networkPlugin: cilium` does that for you, and replaces the add-on",
            agent.place
        ));
    }
}

fn calico_operator(cx: &Context, installation: &Object) {
    let has_own_addresses = ["/spec/cni/type", "/spec/cni/ipam/type"]
        .iter()
        .all(|key| installation.text(key).is_none_or(|kind| kind == "Calico"));
    if !installation.api_version.starts_with("operator.tigera.io/") || !has_own_addresses {
        return;
    }
    const POOLS: &str = "/spec/calicoNetwork/ipPools";
    let implied = installation
        .value
        .pointer(POOLS)
        .is_none()
        .then_some(CALICO_DEFAULT_POOL);
    for pool in items(&installation.value, POOLS)
        .filter_map(|pool| text(pool, "/cidr"))
        .chain(implied)
    {
        check_pool(
            cx,
            installation,
            pool,
            "its calicoNetwork.ipPools[].cidr",
            NetworkPlugin::Calico,
        );
    }
}

fn calico_manifest(cx: &Context, agent: &Object, all: &[&Object]) {
    let mut configs = all
        .iter()
        .filter_map(|object| object.text("/data/cni_network_config"));
    if configs.any(|config| !config.contains("calico-ipam"))
        || variable(agent, "NO_DEFAULT_POOLS") == Some("true")
    {
        return;
    }
    for (name, implied) in [
        ("CALICO_IPV4POOL_CIDR", Some(CALICO_DEFAULT_POOL)),
        ("CALICO_IPV6POOL_CIDR", None),
    ] {
        if let Some(pool) = variable(agent, name).or(implied) {
            check_pool(
                cx,
                agent,
                pool,
                &format!("its variable {name}"),
                NetworkPlugin::Calico,
            );
        }
    }
}
