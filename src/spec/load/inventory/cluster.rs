//! The variables that have one value for the whole cluster.

use anyhow::Result;
use nodebake_core::document::Tree;
use nodebake_core::error::refuse;
use nodebake_core::report::Warning;
use nodebake_core::values::Endpoint;
use serde_json::Value;

use super::scope::Scope;
use super::settings::Shape::{Custom, Gates, List, Number, Switch, Text};
use super::settings::{Row, Setting, Settings, list, switch, text};
use crate::spec::Images;

#[rustfmt::skip]
const ROWS: &[Row] = &[
    ("kube_image_repo", "kubernetes.imageRepository", Text),
    ("cluster_name", "cluster.name", Text),
    ("cluster_name", "cluster.dnsDomain", Text),
    ("dns_domain", "cluster.dnsDomain", Text),
    ("kube_network_node_prefix", "cluster.nodePrefixIpv4", Number),
    ("kube_apiserver_node_port_range", "cluster.nodePortRange", Text),
    ("kube_apiserver_port", "cluster.apiPort", Number),
    ("supplementary_addresses_in_ssl_keys", "cluster.apiSans", List),
    ("volume_cross_zone_attachment", "cluster.crossZoneVolumes", Switch),
    ("kube_feature_gates", "cluster.featureGates", Gates),
    ("upstream_dns_servers", "cluster.dns.upstreams", List),
    ("etcd_data_dir", "cluster.etcd.dataDir", Text),
    ("etcd_version", "cluster.etcd.version", Text),
    ("dns_mode", "cluster.dns.coredns", Custom(runs_coredns)),
    ("kube_network_plugin", "cluster.networkPlugin", Custom(network_plugin)),
];

/// A switch of kubespray that changes how a cluster behaves.
struct UnsupportedSwitch {
    name: &'static str,
    /// The position that nodebake does not support.
    position: bool,
    /// What nodebake does instead.
    consequence: &'static str,
}

#[rustfmt::skip]
const UNSUPPORTED: &[UnsupportedSwitch] = &[
    UnsupportedSwitch { name: "enable_nodelocaldns", position: true, consequence: "pods query CoreDNS directly" },
    UnsupportedSwitch { name: "kube_token_auth", position: true, consequence: "no static tokens are made" },
    UnsupportedSwitch { name: "kube_vip_bgp_enabled", position: true, consequence: "the address is announced only on its own network segment" },
    UnsupportedSwitch { name: "kube_vip_services_enabled", position: true, consequence: "put a load balancer for Services in `cluster.addons`" },
];

/// The variable `NAME_enabled` has kubespray install each of these in the cluster.
const ADDONS: &[&str] = &[
    "argocd",
    "aws_ebs_csi",
    "azure_csi",
    "cert_manager",
    "cinder_csi",
    "csi_snapshot_controller",
    "dashboard",
    "gateway_api",
    "gcp_pd_csi",
    "ingress_alb",
    "ingress_nginx",
    "local_path_provisioner",
    "local_volume_provisioner",
    "metallb",
    "metrics_server",
    "node_feature_discovery",
    "registry",
    "vsphere_csi",
];

/// Returns the cluster-wide settings. `first_server` is the first control-plane host's address.
pub fn settings(scope: &Scope, first_server: Option<&str>) -> Result<Settings> {
    let mut settings = scope.settings(ROWS)?;
    subnets(scope, &mut settings)?;
    settings.extend(endpoint(scope, first_server)?.map(|setting| ("cluster.endpoint", setting)));
    let resolver = match scope.text("dns_mode")? {
        Some((mode, _)) if mode == "manual" => "manual_dns_server",
        _ => "skydns_server",
    };
    settings.extend(scope.settings(&[(resolver, "cluster.dns.address", Text)])?);
    images(scope, &mut settings)?;
    super::site::vip(scope, &mut settings)?;
    super::hardening::cluster(scope, &mut settings)?;
    Ok(settings)
}

fn runs_coredns(name: &str, mode: &Tree) -> Result<Value> {
    Ok((!["manual", "none"].contains(&&*text(name, mode)?)).into())
}

fn network_plugin(name: &str, plugin: &Tree) -> Result<Value> {
    let is_calico = text(name, plugin)? == "calico";
    Ok(if is_calico { "calico" } else { "none" }.into())
}

pub fn warnings(scope: &Scope) -> Result<Vec<Warning>> {
    let mut warnings = Vec::new();
    for UnsupportedSwitch {
        name,
        position,
        consequence,
    } in UNSUPPORTED
    {
        if let Some(tree) = scope.stated(name)?
            && switch(name, &tree)? == *position
        {
            warnings.push(Warning::new(
                &tree.origin,
                format!("{name}={position} is not supported"),
                consequence,
            ));
        }
    }
    for name in ADDONS.iter().map(|addon| format!("{addon}_enabled")) {
        if let Some(from) = scope.switched_on(&name)? {
            let cause = format!("{name}: nodebake does not install this by itself");
            warnings.push(Warning::new(
                &from.origin,
                cause,
                "put its manifest or chart in `cluster.addons`",
            ));
        }
    }
    if let Some(from) = scope.stated("kube_oidc_ca_file")? {
        let cause = "kube_oidc_ca_file names a file on the nodes, which nodebake does not have";
        warnings.push(Warning::new(
            &from.origin,
            cause,
            "name a copy of it as `cluster.oidc.ca`",
        ));
    }
    if let Some((plugin, from)) = scope.text("kube_network_plugin")?
        && !["calico", "cni", "none"].contains(&plugin.as_str())
    {
        warnings.push(Warning::new(
            &from.origin,
            format!("kube_network_plugin: nodebake does not install `{plugin}`"),
            "set `cluster.networkPlugin` to bridge, flannel, cilium or calico, or put its manifest in `cluster.addons`",
        ));
    }
    if let Some((address, from)) = scope.text("kube_apiserver_bind_address")?
        && !["0.0.0.0", "::"].contains(&address.as_str())
    {
        warnings.push(Warning::new(&from.origin, "kube_apiserver_bind_address is not supported: the API server listens on every address, as its own node reaches it at 127.0.0.1", "remove it"));
    }
    Ok(warnings)
}

fn subnets(scope: &Scope, settings: &mut Settings) -> Result<()> {
    let ipv6 = if scope.is_on("ipv6_stack")? {
        scope.first_stated(&["ipv6_stack", "enable_dual_stack_networks"])?
    } else {
        None
    };
    for (joined, ipv4, path) in [
        (
            "kube_service_subnets",
            "kube_service_addresses",
            "cluster.serviceSubnet",
        ),
        ("kube_pods_subnets", "kube_pods_subnet", "cluster.podSubnet"),
    ] {
        if let Some(from) = scope.first_stated(&[joined, ipv4])?.or(ipv6.clone())
            && let Some(subnets) = scope.stated_or_default(joined)?
        {
            settings.push((path, Setting::new(ipv4, list(joined, &subnets)?, &from)));
        }
    }
    if let Some(from) = ipv6 {
        // kubespray's IPv6 pod range is too small for nodebake's default prefix.
        let name = "kube_network_node_prefix_ipv6";
        let from = scope.stated(name)?.unwrap_or(from);
        let prefix = Setting::new(name, scope.text_or_default(name)?, &from);
        settings.push(("cluster.nodePrefixIpv6", prefix));
    }
    Ok(())
}

fn endpoint(scope: &Scope, first_server: Option<&str>) -> Result<Option<Setting>> {
    const EXTERNAL: &str = "loadbalancer_apiserver";
    const LOCAL: &str = "loadbalancer_apiserver_localhost";
    let api_port = || scope.stated_or_default("kube_apiserver_port");
    let (variable, host, port, from) = if let Some(from) = scope.stated(EXTERNAL)? {
        let domain = scope.stated("apiserver_loadbalancer_domain_name")?;
        let Some(host) = domain.as_ref().or(from.get("address")) else {
            refuse!(
                "{}: {EXTERNAL}: expected a map with `address` and `port`",
                from.origin
            );
        };
        let port = from.get("port").cloned().or(api_port()?);
        (EXTERNAL, text(EXTERNAL, host)?, port, from)
    } else if let (Some(from), Some(server)) = (scope.stated(LOCAL)?, first_server)
        && !switch(LOCAL, &from)?
    {
        (LOCAL, server.to_owned(), api_port()?, from)
    } else {
        return Ok(None);
    };
    let port = port
        .map(|port| port.typed(&[variable, "port"]))
        .transpose()?;
    Ok(port.map(|port| Setting::new(variable, Endpoint::new(host, port).to_string(), &from)))
}

/// The balancer's address, where the endpoint is its name, for the API servers' certificates.
pub fn balancer_address(scope: &Scope) -> Result<Option<Tree>> {
    let balancer = scope.stated("loadbalancer_apiserver")?;
    let Some(address) = balancer.as_ref().and_then(|tree| tree.get("address")) else {
        return Ok(None);
    };
    let domain = scope.stated("apiserver_loadbalancer_domain_name")?;
    Ok(domain.map(|_| address.clone()))
}

fn images(scope: &Scope, settings: &mut Settings) -> Result<()> {
    if let Some(tag) = scope.first_stated(&["pod_infra_image_tag", "pod_infra_version"])? {
        let name = "pod_infra_image_tag";
        let repository = scope.text_or_default("pod_infra_image_repo")?;
        let image = format!("{repository}:{}", text(name, &tag)?);
        settings.push(("kubernetes.images.pause", Setting::new(name, image, &tag)));
    }
    if let Some(from) =
        scope.first_stated(&["nginx_image_repo", "nginx_image_tag", "docker_image_repo"])?
    {
        let default = Images::default().nginx;
        let tag = scope.text("nginx_image_tag")?.map(|(tag, _)| tag);
        let tag = tag.as_deref().unwrap_or(default.tag_or_digest());
        let name = "nginx_image_repo";
        let image = format!("{}:{tag}", scope.text_or_default(name)?);
        settings.push(("kubernetes.images.nginx", Setting::new(name, image, &from)));
    }
    Ok(())
}
