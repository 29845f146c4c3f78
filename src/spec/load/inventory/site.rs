//! The variables for the proxy, time, mirrors, mounts and the floating address.

use anyhow::Result;
use nodebake_core::document::{Kind, Tree};
use nodebake_core::error::refuse;
use serde_json::{Value, json};

use super::scope::Scope;
use super::settings::Shape::{Custom, Text};
use super::settings::{Row, Setting, Settings, list, switch, text};

#[rustfmt::skip]
pub const EVERY_NODE: &[Row] = &[
    ("http_proxy", "proxy.http", Text),
    ("https_proxy", "proxy.https", Text),
    ("containerd_registries_mirrors", "containerd.mirrors", Custom(mirrors)),
];

#[rustfmt::skip]
pub const CONTROL_PLANE_NODE: &[Row] = &[
    ("apiserver_extra_volumes", "apiServer.mounts", Custom(mounts)),
    ("controller_manager_extra_volumes", "controllerManager.mounts", Custom(mounts)),
    ("scheduler_extra_volumes", "scheduler.mounts", Custom(mounts)),
];

/// A network plugin, and its switch for doing kube-proxy's work.
const PROXY_REPLACEMENTS: [(&str, &str); 3] = [
    ("calico", "calico_bpf_enabled"),
    ("cilium", "cilium_kube_proxy_replacement"),
    ("kube-router", "kube_router_run_service_proxy"),
];

pub fn node(scope: &Scope, node: &mut Tree) -> Result<()> {
    if let Some(from) = scope.first_stated(&["https_proxy", "http_proxy"])? {
        let mut direct = Vec::new();
        for name in ["no_proxy", "additional_no_proxy"] {
            direct.extend(
                scope
                    .stated(name)?
                    .map(|hosts| list(name, &hosts))
                    .transpose()?
                    .unwrap_or_default(),
            );
        }
        node.set("proxy.noProxy", direct, &from.origin);
    }
    if let Some(from) = scope.switched_on("ntp_enabled")? {
        let servers = if scope.is_on("ntp_manage_config")? {
            scope.stated_or_default("ntp_servers")?
        } else {
            None
        };
        let lines = servers
            .map(|servers| list("ntp_servers", &servers))
            .transpose()?
            .unwrap_or_default();
        // A server's name may have ntpd's options after it.
        node.set(
            "ntp.servers",
            Value::from_iter(lines.iter().filter_map(|line| line.split(' ').next())),
            &from.origin,
        );
    }
    let plugin = scope.text_or_default("kube_network_plugin")?;
    for (_, name) in PROXY_REPLACEMENTS
        .iter()
        .filter(|(replacing, _)| *replacing == plugin)
    {
        if let Some((text, from)) = scope.text(name)?
            && (text == "strict" || nodebake_core::values::switch(&text) == Some(true))
        {
            node.set("kubeProxy.enabled", false, &from.origin);
        }
    }
    Ok(())
}

pub fn vip(scope: &Scope, settings: &mut Settings) -> Result<()> {
    let name = "kube_vip_controlplane_enabled";
    if !scope.is_on("kube_vip_enabled")? {
        return Ok(());
    }
    let Some(from) = scope.switched_on(name)? else {
        return Ok(());
    };
    let of_balancer = scope
        .stated("loadbalancer_apiserver")?
        .and_then(|balancer| balancer.get("address").cloned());
    let Some(value) = scope.stated("kube_vip_address")?.or(of_balancer) else {
        refuse!(
            "{}: {name}: no virtual IP address is given; set kube_vip_address",
            from.origin
        );
    };
    // keepalived always announces the address by ARP. Reading the variable marks it as used, so
    // that it is not reported as ignored.
    scope.stated("kube_vip_arp_enabled")?;
    settings.push((
        "cluster.vip.address",
        Setting {
            variable: "kube_vip_address",
            value,
        },
    ));
    settings.extend(scope.settings(&[("kube_vip_interface", "cluster.vip.interface", Text)])?);
    Ok(())
}

fn items<'a>(name: &str, tree: Option<&'a Tree>, above: &Tree) -> Result<&'a [Tree]> {
    match tree.map(|tree| &tree.kind) {
        Some(Kind::List(items)) => Ok(items),
        _ => refuse!(
            "{}: {name}: expected a list, in the same form as in kubespray's defaults",
            above.origin
        ),
    }
}

fn field(name: &str, item: &Tree, key: &str) -> Result<String> {
    match item.get(key) {
        Some(value) => text(name, value),
        None => refuse!("{}: {name}: this item has no `{key}`; add it", item.origin),
    }
}

fn mounts(name: &str, tree: &Tree) -> Result<Value> {
    let mount = |item: &Tree| {
        let is_on = |key| item.get(key).map(|value| switch(name, value)).transpose();
        let writable = is_on("readOnly")?
            .map(|read_only| !read_only)
            .or(is_on("writable")?);
        Ok(
            json!({"path": field(name, item, "hostPath")?, "at": field(name, item, "mountPath")?, "writable": writable.unwrap_or(false)}),
        )
    };
    items(name, Some(tree), tree)?.iter().map(mount).collect()
}

fn mirrors(name: &str, tree: &Tree) -> Result<Value> {
    let url = |mirror: &Tree| {
        let url = field(name, mirror, "host")?;
        let skips = mirror
            .get("skip_verify")
            .map(|value| switch(name, value))
            .transpose()?;
        let is_unchecked = skips == Some(true) && url.starts_with("https");
        if is_unchecked
            || ["ca", "client", "header"]
                .iter()
                .any(|key| mirror.get(key).is_some())
        {
            refuse!(
                "{}: {name}: nodebake does not support skip_verify, ca, client or header for a mirror; put the mirror's CA in `trustedCas`, or write its hosts.toml with `files`",
                mirror.origin
            );
        }
        Ok(url)
    };
    let registry = |item: &Tree| {
        let urls = items(name, item.get("mirrors"), item)?.iter().map(url);
        Ok((
            field(name, item, "prefix")?,
            urls.collect::<Result<Vec<_>>>()?,
        ))
    };
    items(name, Some(tree), tree)?
        .iter()
        .map(registry)
        .collect()
}
