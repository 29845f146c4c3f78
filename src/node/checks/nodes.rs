//! Roles, identities, versions and labels.

use anyhow::Result;
use nodebake_core::error::Faults;
use nodebake_core::platform::{InitSystem, Os};
use nodebake_core::values::{check_kubelet_label, check_label};

use super::requirement::require;
use crate::node::is_admin;
use crate::release::{Release, Version, rules};
use crate::spec::{Bootstrap, CgroupDriver, ExtraCertificate, Join, NodeSpec, Spec};

pub fn nodes(spec: &Spec) -> Result<()> {
    let kubernetes = &spec.kubernetes;
    let known = |version, keys: &[&str]| {
        Release::of(version, kubernetes.allow_newer_version)
            .map_err(|cause| spec.fault(keys, cause))
    };
    known(&kubernetes.version, &["kubernetes", "version"])?;
    require!(
        !spec.nodes.is_empty(),
        spec,
        ["nodes"],
        "there is no node; add one"
    );
    let mut api_minors: Vec<_> = spec
        .nodes
        .values()
        .filter(|node| node.is_control_plane())
        .map(|node| version(spec, node).minor)
        .collect();
    let count = control_plane_count(spec, api_minors.len());
    api_minors.sort_unstable();
    let api_minor = |minor: Option<&u64>| minor.copied().unwrap_or(kubernetes.version.minor);
    let oldest = api_minor(api_minors.first());
    let newest = api_minor(api_minors.last());
    let of_nodes = spec.nodes.iter().flat_map(|(name, node)| {
        let release = known(
            version(spec, node),
            &["nodes", name, "kubernetes", "version"],
        );
        let version = release.and_then(|_| skew(spec, name, node, oldest, newest));
        [version, identity(spec, name, node)]
    });
    Faults::gather([count].into_iter().chain(of_nodes)).map(drop)
}

pub fn details(spec: &Spec, name: &str, node: &NodeSpec) -> Result<()> {
    let labels = (node.labels.iter()).map(|(key, value)| label(spec, name, node, key, value));
    let certificates = (spec.pki.certificates.iter())
        .map(|(certificate, settings)| extra_certificate(spec, name, node, certificate, settings));
    let all = labels
        .chain(certificates)
        .chain([cgroup_driver(spec, name, node)]);
    Faults::gather(all).map(drop)
}

fn cgroup_driver(spec: &Spec, name: &str, node: &NodeSpec) -> Result<()> {
    require!(
        node.init_system != Some(InitSystem::Sysvinit)
            || node.cgroup_driver != Some(CgroupDriver::Systemd),
        spec,
        ["nodes", name, "cgroupDriver"],
        "a sysvinit node has no systemd to manage cgroups; use cgroupfs"
    );
    Ok(())
}

fn version<'a>(spec: &'a Spec, node: &'a NodeSpec) -> &'a Version {
    node.kubernetes
        .version
        .as_ref()
        .unwrap_or(&spec.kubernetes.version)
}

fn control_plane_count(spec: &Spec, count: usize) -> Result<()> {
    if spec.kubernetes.bootstrap == Bootstrap::Kubeadm {
        return Ok(());
    }
    require!(
        count > 0 || spec.cluster.shared_endpoint().is_some(),
        spec,
        ["nodes"],
        "the workers have no API server to join; add a control-plane node, set cluster.endpoint, or set kubernetes.bootstrap to kubeadm"
    );
    match &spec.cluster.etcd.external {
        Some(etcd) => {
            let keys = ["cluster", "etcd", "external", "endpoints"];
            require!(
                !etcd.endpoints.is_empty(),
                spec,
                keys,
                "the list is empty; name each etcd member"
            );
        }
        None => {
            require!(
                spec.cluster.etcd.snapshots.keep > 0,
                spec,
                ["cluster", "etcd", "snapshots", "keep"],
                "keep at least one snapshot, or set `enabled: false` to take none"
            );
            require!(
                [0, 1, 3, 5].contains(&count),
                spec,
                ["nodes"],
                "there are {count} control-plane nodes, but stacked etcd needs one, three or five; change their number, or set cluster.etcd.external"
            );
        }
    }
    Ok(())
}

/// Checks the node's version against the oldest and newest minor version of the API servers.
fn skew(spec: &Spec, name: &str, node: &NodeSpec, oldest_api: u64, newest_api: u64) -> Result<()> {
    let version = version(spec, node);
    let (behind, newest) = if node.is_control_plane() {
        (1, newest_api)
    } else if rules::THREE_MINOR_SKEW.span.contains(version) {
        (3, oldest_api)
    } else {
        (2, oldest_api)
    };
    require!(
        (newest_api.saturating_sub(behind)..=newest).contains(&version.minor),
        spec,
        ["nodes", name, "kubernetes", "version"],
        "{version} is outside the supported skew: this node may be no newer than 1.{newest}, and at most {behind} minor versions behind 1.{newest_api}"
    );
    require!(
        spec.cluster.service_subnet.len() == 1 || rules::DUAL_STACK.span.contains(version),
        spec,
        ["cluster", "serviceSubnet"],
        "dual stack needs Kubernetes {}, and node {name} has {version}; give one subnet",
        rules::DUAL_STACK.span
    );
    Ok(())
}

fn identity(spec: &Spec, name: &str, node: &NodeSpec) -> Result<()> {
    let at = |key| ["nodes", name, key];
    require!(
        !node.roles.is_empty(),
        spec,
        at("roles"),
        "the list is empty; give control-plane, worker or both"
    );
    require!(
        node.os == Os::Linux || !node.is_control_plane(),
        spec,
        at("roles"),
        "a Windows node can only be a worker; remove control-plane"
    );
    require!(
        node.network.is_none() || !node.is_generic(),
        spec,
        at("network"),
        "every clone of this generic node would get the same static address; give the node an `address`, or remove `network`"
    );
    if spec.kubernetes.bootstrap == Bootstrap::Kubeadm {
        return Ok(());
    }
    require!(
        !node.is_control_plane() || !node.is_generic(),
        spec,
        at("roles"),
        "a control-plane node holds private keys, so it cannot be generic; give it an `address`"
    );
    require!(
        !node.is_control_plane() || !node.joins_by_token(),
        spec,
        at("join"),
        "a control-plane node cannot join by token; set `join: certificate` on it"
    );
    require!(
        node.join != Some(Join::Certificate) || !node.joins_by_token(),
        spec,
        at("join"),
        "only a node with an `address` can hold a baked certificate and its private key; give it one, or join by token"
    );
    Ok(())
}

fn label(spec: &Spec, name: &str, node: &NodeSpec, key: &str, value: &str) -> Result<()> {
    let fault = |why| spec.fault(&["nodes", name, "labels", key], why);
    // The control plane sets the labels that a kubelet may not, but not for a clone, which it
    // cannot tell from any other holder of the token.
    if spec.kubernetes.bootstrap == Bootstrap::Static && !node.is_generic() {
        check_label(key, value).map_err(fault)
    } else {
        check_kubelet_label(key, value).map_err(fault)
    }
}

fn extra_certificate(
    spec: &Spec,
    name: &str,
    node: &NodeSpec,
    certificate: &str,
    settings: &ExtraCertificate,
) -> Result<()> {
    if !settings.is_for(node) {
        return Ok(());
    }
    let keys = ["pki", "certificates", certificate];
    require!(
        spec.kubernetes.bootstrap == Bootstrap::Static,
        spec,
        keys,
        "with `bootstrap: kubeadm` an image holds no secret; remove the certificate"
    );
    require!(
        !node.is_generic() && node.os == Os::Linux,
        spec,
        keys,
        "node {name} is generic or runs Windows, so it cannot hold a private key; narrow `roles`, or give a Linux node an address"
    );
    let user = settings.common_name.as_deref().unwrap_or(certificate);
    let groups = Vec::from_iter(settings.organization.as_deref().map(str::to_owned));
    require!(
        !is_admin(user, &groups) || node.is_control_plane(),
        spec,
        keys,
        "this would give admin rights to the worker {name}; set `roles: [control-plane]`"
    );
    Ok(())
}
