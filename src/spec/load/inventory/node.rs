//! The variables that may differ from host to host.

use std::net::IpAddr;

use anyhow::Result;
use nodebake_core::document::{Kind, Origin, Tree};
use nodebake_core::error::refuse;
use nodebake_core::values::Address;
use serde_json::{Value, json};

use super::model::{CONTROL_PLANE, WORKERS};
use super::scope::Scope;
use super::settings::Shape::{
    Custom, Flags, Gates, Joined, List, Map, Negated, Number, Switch, Text, TextMap,
};
use super::settings::{Row, list, text};
use super::{hardening, site};

#[rustfmt::skip]
const EVERY_NODE: &[Row] = &[
    ("kube_config_dir", "paths.config", Text),
    ("kube_manifest_dir", "paths.manifests", Text),
    ("kube_cert_dir", "paths.certs", Text),
    ("bin_dir", "paths.bin", Text),
    ("nginx_config_dir", "paths.nginx", Text),
    ("container_manager", "runtime", Text),
    ("init_system", "initSystem", Text),
    ("host_architecture", "arch", Text),
    ("node_labels", "labels", TextMap),
    ("node_taints", "taints", List),
    ("kubelet_cgroup_driver", "cgroupDriver", Text),
    ("kube_log_level", "kubelet.extraArgs.v", Text),
    ("kubelet_custom_flags", "kubelet.extraArgs", Flags),
    ("kubelet_bind_address", "kubelet.config.address", Text),
    ("kubelet_max_pods", "kubelet.config.maxPods", Number),
    ("kubelet_pod_pids_limit", "kubelet.config.podPidsLimit", Number),
    ("kubelet_fail_swap_on", "kubelet.config.failSwapOn", Switch),
    ("kubelet_swap_behavior", "kubelet.config.memorySwap.swapBehavior", Text),
    ("kubelet_fail_cgroup_v1", "kubelet.config.failCgroupV1", Switch),
    ("kubelet_status_update_frequency", "kubelet.config.nodeStatusUpdateFrequency", Text),
    ("kubelet_logfiles_max_nr", "kubelet.config.containerLogMaxFiles", Number),
    ("kubelet_logfiles_max_size", "kubelet.config.containerLogMaxSize", Text),
    ("kubelet_feature_gates", "kubelet.config.featureGates", Gates),
    ("kube_read_only_port", "kubelet.config.readOnlyPort", Number),
    ("kube_resolv_conf", "kubelet.config.resolvConf", Text),
    ("kubelet_cpu_limit", "kubelet.config.kubeReserved.cpu", Text),
    ("kubelet_memory_limit", "kubelet.config.kubeReserved.memory", Text),
    ("kube_cpu_reserved", "kubelet.config.kubeReserved.cpu", Text),
    ("kube_memory_reserved", "kubelet.config.kubeReserved.memory", Text),
    ("kube_ephemeral_storage_reserved", "kubelet.config.kubeReserved.ephemeral-storage", Text),
    ("kube_pid_reserved", "kubelet.config.kubeReserved.pid", Text),
    ("system_cpu_reserved", "kubelet.config.systemReserved.cpu", Text),
    ("system_memory_reserved", "kubelet.config.systemReserved.memory", Text),
    ("system_ephemeral_storage_reserved", "kubelet.config.systemReserved.ephemeral-storage", Text),
    ("system_pid_reserved", "kubelet.config.systemReserved.pid", Text),
    ("eviction_hard", "kubelet.config.evictionHard", TextMap),
    ("kubelet_config_extra_args", "kubelet.config", Map),
    ("kube_log_level", "kubeProxy.extraArgs.v", Text),
    ("kube_proxy_remove", "kubeProxy.enabled", Negated),
    ("kube_proxy_mode", "kubeProxy.mode", Text),
    ("kube_proxy_masquerade_all", "kubeProxy.config.iptables.masqueradeAll", Switch),
    ("kube_proxy_scheduler", "kubeProxy.config.ipvs.scheduler", Text),
    ("kube_proxy_strict_arp", "kubeProxy.config.ipvs.strictARP", Switch),
    ("kube_proxy_metrics_bind_address", "kubeProxy.config.metricsBindAddress", Text),
    ("kube_proxy_nodeport_addresses", "kubeProxy.config.nodePortAddresses", List),
    ("kube_proxy_feature_gates", "kubeProxy.config.featureGates", Gates),
    ("ansible_os_family", "osFamily", Custom(os_family)),
    ("cloud_provider", "kubelet.extraArgs.cloud-provider", Custom(cloud_provider)),
    ("additional_sysctl", "kernel.sysctls", Custom(sysctl_map)),
];

#[rustfmt::skip]
const CONTROL_PLANE_NODE: &[Row] = &[
    ("kube_log_level", "apiServer.extraArgs.v", Text),
    ("authorization_modes", "apiServer.extraArgs.authorization-mode", Joined),
    ("kubelet_preferred_address_types", "apiServer.extraArgs.kubelet-preferred-address-types", Joined),
    ("kube_apiserver_enable_admission_plugins", "apiServer.extraArgs.enable-admission-plugins", Joined),
    ("kube_apiserver_disable_admission_plugins", "apiServer.extraArgs.disable-admission-plugins", Joined),
    ("kube_apiserver_feature_gates", "apiServer.extraArgs.feature-gates", Joined),
    ("event_ttl_duration", "apiServer.extraArgs.event-ttl", Text),
    ("apiserver_custom_flags", "apiServer.extraArgs", Flags),
    ("kube_kubeadm_apiserver_extra_args", "apiServer.extraArgs", TextMap),
    ("kube_log_level", "controllerManager.extraArgs.v", Text),
    ("kube_controller_node_monitor_grace_period", "controllerManager.extraArgs.node-monitor-grace-period", Text),
    ("kube_controller_node_monitor_period", "controllerManager.extraArgs.node-monitor-period", Text),
    ("kube_controller_feature_gates", "controllerManager.extraArgs.feature-gates", Joined),
    ("controller_mgr_custom_flags", "controllerManager.extraArgs", Flags),
    ("kube_kubeadm_controller_extra_args", "controllerManager.extraArgs", TextMap),
    ("kube_log_level", "scheduler.extraArgs.v", Text),
    ("kube_scheduler_feature_gates", "scheduler.extraArgs.feature-gates", Joined),
    ("scheduler_custom_flags", "scheduler.extraArgs", Flags),
    ("kube_kubeadm_scheduler_extra_args", "scheduler.extraArgs", TextMap),
];

pub fn settings(scope: &Scope, origin: &Origin) -> Result<Tree> {
    let roles: Vec<_> = [(CONTROL_PLANE, "control-plane"), (WORKERS, "worker")]
        .into_iter()
        .filter_map(|(group, role)| scope.is_in(group).then_some(role))
        .collect();
    let mut node = Tree::from_value(json!({"roles": roles}), origin);
    if let Some(address) = addresses(scope)? {
        node.merge_at("address", address);
    }
    let groups = scope
        .inventory_host()
        .into_iter()
        .flat_map(|host| &host.groups);
    let groups = groups.filter(|group| !["all", "ungrouped"].contains(&&***group));
    node.set(
        "groups",
        Value::from_iter(groups.map(|group| &**group)),
        origin,
    );
    // The last table has the free-form variables, which win.
    let mut tables = vec![site::EVERY_NODE, hardening::EVERY_NODE, EVERY_NODE];
    if scope.is_in(CONTROL_PLANE) {
        hardening::webhooks(scope, &mut node)?;
        tables.extend([
            site::CONTROL_PLANE_NODE,
            hardening::CONTROL_PLANE_NODE,
            CONTROL_PLANE_NODE,
        ]);
    }
    for (path, setting) in scope.settings(&tables.concat())? {
        node.merge_at(path, setting.value);
    }
    site::node(scope, &mut node)?;
    hardening::kubelet_unit(scope, &mut node)?;
    drop_shared_gates(scope, &mut node)?;
    Ok(node)
}

fn os_family(name: &str, tree: &Tree) -> Result<Value> {
    let family = text(name, tree)?.to_lowercase();
    let is_known = ["debian", "redhat"].contains(&family.as_str());
    Ok(if is_known { &family } else { "other" }.into())
}

fn cloud_provider(name: &str, tree: &Tree) -> Result<Value> {
    if text(name, tree)? != "external" {
        refuse!(
            "{}: {name}: only `external` is supported; use the provider's cloud controller manager",
            tree.origin
        );
    }
    Ok("external".into())
}

/// Removes the cluster's feature gates from each component that lists its own. In kubespray a
/// component's list replaces the cluster's, whereas nodebake would merge the two.
fn drop_shared_gates(scope: &Scope, node: &mut Tree) -> Result<()> {
    const SHARED: &str = "kube_feature_gates";
    let Some(shared) = scope.stated(SHARED)? else {
        return Ok(());
    };
    let name_of = |gate: &str| gate.split('=').next().unwrap_or_default().trim().to_owned();
    let control_plane = if scope.is_in(CONTROL_PLANE) {
        CONTROL_PLANE_NODE
    } else {
        &[]
    };
    for (variable, path, _) in EVERY_NODE
        .iter()
        .chain(control_plane)
        .filter(|(variable, ..)| variable.ends_with("_feature_gates"))
    {
        let Some(from) = scope.stated(variable)? else {
            continue;
        };
        let own = list(variable, &from)?;
        let others = list(SHARED, &shared)?
            .into_iter()
            .map(|gate| name_of(&gate));
        let others = others.filter(|name| own.iter().all(|gate| name_of(gate) != *name));
        let value = if path.contains("extraArgs") {
            others
                .map(|name| format!("-{name}"))
                .chain(own.clone())
                .collect::<Vec<_>>()
                .join(",")
                .into()
        } else {
            Value::from_iter(others.map(|name| (name, Value::Null)))
        };
        node.set(path, value, &from.origin);
    }
    Ok(())
}

fn sysctl_map(variable: &str, tree: &Tree) -> Result<Value> {
    let items = match &tree.kind {
        Kind::List(items) => items.as_slice(),
        _ => std::slice::from_ref(tree),
    };
    let entry = |item: &Tree| match (item.get("name").and_then(Tree::text), item.get("value")) {
        (Some(name), Some(value)) => Ok((name.to_owned(), text(variable, value)?)),
        _ => refuse!(
            "{}: {variable}: write each item as {{name: NAME, value: VALUE}}",
            item.origin
        ),
    };
    items.iter().map(entry).collect()
}

/// Returns the host's address, or a list of two for a dual-stack host.
pub fn addresses(scope: &Scope) -> Result<Option<Tree>> {
    let mut found = Vec::new();
    for (stack, is_ipv6, names) in [
        ("ipv4_stack", false, ["ip", "access_ip"]),
        ("ipv6_stack", true, ["ip6", "access_ip6"]),
    ] {
        if !scope.is_on(stack)? {
            continue;
        }
        if let Some(tree) = scope.first_stated(&names)? {
            let [own, access] = names;
            let name = scope.first_stated(&[own])?.map_or(access, |_| own);
            tree.typed::<Address>(&[name])?;
            found.push(tree);
        } else if let Some((address, origin)) = ssh_address(scope)?
            && address.is_ipv6() == is_ipv6
        {
            found.push(Tree::from_value(address.to_string().into(), &origin));
        }
    }
    Ok(match found.as_slice() {
        [first, _] => Some(Tree {
            origin: first.origin.clone(),
            kind: Kind::List(found),
        }),
        _ => found.pop(),
    })
}

/// Where Ansible connects to, if that is an address which other machines could use.
fn ssh_address(scope: &Scope) -> Result<Option<(IpAddr, Origin)>> {
    let stated = scope.first_stated(&["ansible_host", "ansible_ssh_host"])?;
    let (text, origin) = match (&stated, scope.inventory_host()) {
        (Some(tree), _) => (tree.text().unwrap_or_default(), &tree.origin),
        (None, Some(host)) => (&*scope.host, &host.origin),
        (None, None) => return Ok(None),
    };
    let address = text.parse::<IpAddr>().ok().filter(|ip| !ip.is_loopback());
    Ok(address.map(|address| (address, origin.clone())))
}
