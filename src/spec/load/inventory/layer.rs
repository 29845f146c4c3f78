//! Assembles the hosts' settings into one layer of the spec.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use nodebake_core::document::{Kind, Origin, Tree};
use nodebake_core::error::refuse;
use nodebake_core::report::Reporter;
use nodebake_core::report::Warning;
use nodebake_core::values::Endpoint;
use serde_json::Value;

use super::model::{CONTROL_PLANE, Inventory, Name, WORKERS};
use super::scope::{Evaluator, Scope};
use super::settings::Setting;
use super::{cluster, hardening, node, vars_dirs};
use crate::spec::load::defaults::KUBESPRAY;

const ETCD_PORT: u16 = 2379;

pub fn build(
    mut inventory: Inventory,
    folder: Option<&Path>,
    report: &dyn Reporter,
) -> Result<Tree> {
    inventory.complete()?;
    if let Some(folder) = folder {
        vars_dirs::attach(&mut inventory, folder, report)?;
    }
    inventory.inherit()?;
    let evaluator = Evaluator::new(inventory)?;
    let inventory = &evaluator.inventory;
    let mut hosts = inventory.members(CONTROL_PLANE);
    let servers: BTreeSet<_> = hosts.iter().cloned().collect();
    hosts.extend((inventory.members(WORKERS).into_iter()).filter(|host| !servers.contains(host)));
    let Some(first) = hosts.first() else {
        refuse!(
            "{}: no host is in the group {CONTROL_PLANE} (formerly kube-master) or {WORKERS}; list the nodes there",
            inventory.origin
        );
    };
    let mut builder = Builder::new(&evaluator, first)?;
    for host in &hosts {
        builder.add(&evaluator.scope(host))?;
    }
    let mut layer = builder.finish(report);
    // The groups' variables reach the nodes in Ansible's own order. The groups are declared so that
    // the spec may give them more settings.
    for (name, group) in inventory
        .groups
        .iter()
        .filter(|(name, _)| !["all", "ungrouped"].contains(&&***name))
    {
        layer.merge(Tree::empty_map(&group.origin).under(&["groups", name]));
    }
    if let Some(endpoints) = external_etcd(&evaluator, &servers, report)? {
        layer.merge_at("cluster.etcd.external.endpoints", endpoints);
    }
    report_ignored(&evaluator, &hosts, report);
    Ok(layer)
}

/// Collects the hosts' settings. Every host is compared with the first, which is a control-plane
/// host if there is one.
#[derive(Default)]
struct Builder {
    origin: Origin,
    first: Name,
    first_server: Option<String>,
    cluster: BTreeMap<&'static str, Setting>,
    version: Option<Tree>,
    api_names: Vec<Tree>,
    nodes: BTreeMap<String, Tree>,
    warnings: BTreeSet<Warning>,
    without_address: Vec<Name>,
    behind_nat: Vec<Name>,
}

impl Builder {
    fn new(evaluator: &Arc<Evaluator>, first: &Name) -> Result<Self> {
        let scope = evaluator.scope(first);
        let first_server = first_address(&scope)?.filter(|_| scope.is_in(CONTROL_PLANE));
        Ok(Self {
            origin: evaluator.inventory.origin.clone(),
            first: first.clone(),
            cluster: BTreeMap::from_iter(cluster::settings(&scope, first_server.as_deref())?),
            first_server,
            version: scope.stated("kube_version")?,
            api_names: cluster::balancer_address(&scope)?.into_iter().collect(),
            ..Self::default()
        })
    }

    fn add(&mut self, scope: &Scope) -> Result<()> {
        self.check_agreement(scope)?;
        self.warnings.extend(cluster::warnings(scope)?);
        let entry = scope
            .inventory_host()
            .map_or(&self.origin, |host| &host.origin);
        let (name, origin) = match scope.text("kube_override_hostname")? {
            Some((name, from)) => (name, from.origin),
            None => (scope.host.to_string(), entry.clone()),
        };
        let mut node = node::settings(scope, &origin)?;
        match (scope.stated("kube_version")?, &self.version) {
            (Some(own), shared)
                if shared.as_ref().map(bare_version) != Some(bare_version(&own)) =>
            {
                node.merge_at("kubernetes.version", own);
            }
            (None, Some(shared)) => refuse!(
                "{}: kube_version: this is set for `{}` but not for `{}`; set it for every node",
                shared.origin,
                self.first,
                scope.host
            ),
            _ => {}
        }
        if node.get("address").is_none() {
            self.without_address.push(scope.host.clone());
        }
        if let (Some(own), Some(access)) = (scope.stated("ip")?, scope.stated("access_ip")?)
            && own.text() != access.text()
        {
            self.behind_nat.push(scope.host.clone());
            self.api_names
                .extend(scope.is_in(CONTROL_PLANE).then_some(access));
        }
        if let Some(other) = self.nodes.get(&name) {
            refuse!(
                "{origin}: `{}` takes the node name `{name}`, as does the host at {}; give each its own kube_override_hostname",
                scope.host,
                other.origin
            );
        }
        self.nodes.insert(name, node);
        Ok(())
    }

    /// A worker need not repeat what the control plane states, but must not contradict it.
    fn check_agreement(&self, scope: &Scope) -> Result<()> {
        let own = BTreeMap::from_iter(cluster::settings(scope, self.first_server.as_deref())?);
        let must_state = scope.is_in(CONTROL_PLANE) || self.first_server.is_none();
        let shared = self.cluster.iter().filter(|_| must_state);
        for (path, Setting { variable, value }) in own.iter().chain(shared) {
            let own = own.get(path);
            let shared = self.cluster.get(path);
            let plain = |setting: Option<&Setting>| {
                setting.and_then(|setting| setting.value.typed::<Value>(&[]).ok())
            };
            if plain(own) != plain(shared) {
                let place = |setting: Option<&Setting>| {
                    setting.map_or("not set".into(), |setting| setting.value.origin.to_string())
                };
                refuse!(
                    "{}: {variable}: a cluster has one value for this, but `{}` ({}) differs from `{}` ({}); set it once, for the group all",
                    value.origin,
                    scope.host,
                    place(own),
                    self.first,
                    place(shared)
                );
            }
        }
        Ok(())
    }

    fn finish(mut self, report: &dyn Reporter) -> Tree {
        let origin = self.origin;
        for warning in &self.warnings {
            report.warn(warning.clone());
        }
        if !self.without_address.is_empty() {
            report.warn(Warning::new(
                &origin,
                format!("no address for {}", some_of(&self.without_address)),
                "set `ip`, or the node is generic unless the spec gives it one",
            ));
        }
        if !self.behind_nat.is_empty() {
            report.warn(Warning::new(
                &origin,
                format!(
                    "access_ip differs from ip for {}",
                    some_of(&self.behind_nat)
                ),
                "nodes connect to each other at `ip`, so make sure that those addresses are reachable",
            ));
        }
        let mut layer = Tree::empty_map(&origin);
        if let Some(Kind::List(stated)) = self
            .cluster
            .remove("cluster.apiSans")
            .map(|setting| setting.value.kind)
        {
            self.api_names.splice(0..0, stated);
        }
        for (path, setting) in self.cluster {
            layer.merge_at(path, setting.value);
        }
        if let Some(origin) = self.api_names.first().map(|name| name.origin.clone()) {
            let kind = Kind::List(self.api_names);
            layer.merge_at("cluster.apiSans", Tree { origin, kind });
        }
        if let Some(version) = self.version {
            layer.merge_at("kubernetes.version", version);
        }
        let kind = Kind::Map(self.nodes);
        layer.merge_at("nodes", Tree { origin, kind });
        layer
    }
}

fn bare_version(tree: &Tree) -> Option<&str> {
    tree.text().map(|text| text.trim_start_matches('v'))
}

fn first_address(scope: &Scope) -> Result<Option<String>> {
    let addresses = node::addresses(scope)?;
    let first = addresses.as_ref().map(|tree| tree.get("0").unwrap_or(tree));
    Ok(first.and_then(Tree::text).map(str::to_owned))
}

/// Returns etcd's endpoints, if the group etcd is made of machines that are not nodes.
fn external_etcd(
    evaluator: &Arc<Evaluator>,
    servers: &BTreeSet<Name>,
    report: &dyn Reporter,
) -> Result<Option<Tree>> {
    let inventory = &evaluator.inventory;
    let members = inventory.members("etcd");
    let Some(group) = inventory.groups.get("etcd").filter(|_| !members.is_empty()) else {
        return Ok(None);
    };
    let set = members.iter().cloned().collect();
    let differing: Vec<_> = servers.symmetric_difference(&set).cloned().collect();
    if differing.is_empty() {
        return Ok(None);
    }
    let mut endpoints = Vec::new();
    for scope in members.iter().map(|host| evaluator.scope(host)) {
        if scope.is_in(CONTROL_PLANE) || scope.is_in(WORKERS) {
            refuse!(
                "{}: the groups etcd and {CONTROL_PLANE} differ in {}; nodebake runs etcd on exactly the control-plane nodes, so make the groups equal, or list only machines that are not nodes under etcd",
                group.origin,
                some_of(&differing)
            );
        }
        let host = match scope.text("access_ip")? {
            Some((address, _)) => address,
            None => first_address(&scope)?.unwrap_or_else(|| scope.host.to_string()),
        };
        endpoints.push(Endpoint::new(host, ETCD_PORT).to_string());
    }
    report.notice(&format!(
        "{}: the group etcd is separate from the control plane, so it is an external etcd: nodebake makes no image for {}, and needs `ca`, `cert` and `key` under `cluster.etcd.external` in the spec",
        group.origin,
        some_of(&members)
    ));
    Ok(Some(Tree::from_value(endpoints.into(), &group.origin)))
}

fn report_ignored(evaluator: &Evaluator, nodes: &[Name], report: &dyn Reporter) {
    let inventory = &evaluator.inventory;
    let origin = &inventory.origin;
    let others: Vec<_> = inventory
        .hosts
        .iter()
        .filter(|(_, host)| {
            [CONTROL_PLANE, WORKERS, "etcd"]
                .iter()
                .all(|group| !host.groups.contains(*group))
        })
        .map(|(name, _)| name.clone())
        .collect();
    if !others.is_empty() {
        report.warn(Warning::new(
            origin,
            format!(
                "ignored hosts, which are in neither {CONTROL_PLANE} nor {WORKERS}: {}",
                some_of(&others)
            ),
            "add them to one of those groups to make nodes of them",
        ));
    }
    let used = evaluator.used();
    let mut seen = BTreeSet::new();
    let unused = (nodes.iter().filter_map(|name| inventory.hosts.get(name)))
        .flat_map(|host| &host.layers)
        .filter(|vars| seen.insert(Arc::as_ptr(vars)))
        .flat_map(|vars| vars.iter())
        .filter(|(name, value)| {
            !used.contains(*name) && !hardening::is_already_satisfied(name, value)
        });
    let is_default = KUBESPRAY.default_test();
    let mut unknown = BTreeSet::new();
    let mut reported = BTreeSet::new();
    for (name, value) in unused {
        match is_default(name, value) {
            Some(false) if reported.insert(name) => report.warn(Warning::new(
                &value.origin,
                format!("{name} differs from kubespray's default, and nodebake ignores it"),
                "make the change in the spec, or remove this",
            )),
            Some(_) => {}
            None => drop(unknown.insert(name.as_str())),
        }
    }
    if !unknown.is_empty() {
        let names = unknown.into_iter().collect::<Vec<_>>().join(", ");
        report.notice(&format!("{origin}: ignored variables: {names}"));
    }
}

/// Lists the first few names for a message, and counts the rest.
fn some_of(names: &[Name]) -> String {
    match names.split_at_checked(8) {
        Some((shown, rest @ [_, ..])) => format!("{} and {} more", shown.join(", "), rest.len()),
        _ => names.join(", "),
    }
}
