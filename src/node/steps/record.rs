//! The record, and what it says of the node.

use anyhow::Result;
use nodebake_core::plan::OnChange;
use nodebake_core::plan::{Access, FileKind, PodNetwork, RecordedNode, Reference};
use nodebake_core::plan::{Effect, Lines};
use nodebake_core::record::Record;

use super::{ALWAYS, Builder, Context, Gate, Step};
use crate::node::inputs::network_plugins;
use crate::spec::{Link, NetworkPlugin};

pub const STEPS: &[Step] = &[
    Step {
        name: "base",
        summary: "Notes which base and which `pki.ca` the spec names, as no update can change them",
        tags: &[],
        gate: Gate::when(&[]),
        run: base,
    },
    Step {
        name: "record",
        summary: "The record, which names the node and lists what the other steps wrote, for `verify`, `try` and later bakes",
        tags: &[ALWAYS],
        gate: Gate::when(&[]),
        run: record,
    },
];

fn base(cx: &Context, out: &mut Builder) -> Result<()> {
    let mut out = out.on_change(Effect::NewImage);
    out.setting("the base", cx.base.cloned());
    if let Some(ca) = &cx.user_files.own_ca {
        out.setting("pki.ca", Lines::of([ca]));
    }
    Ok(())
}

fn record(cx: &Context, out: &mut Builder) -> Result<()> {
    out.outline.subject = Some(subject(cx));
    out.outline.invariants = Some(cx.node.invariants());
    let path = Record::path(cx.node.spec.os);
    out.on_change(OnChange::NOTHING).refer(
        path,
        Access::root(0o600),
        FileKind::Configuration,
        Reference::Record,
    )
}

fn subject(cx: &Context) -> RecordedNode {
    let node = cx.node;
    let spec = node.spec;
    let shared = node.cluster_settings();
    let links: Vec<_> = spec
        .network
        .iter()
        .flat_map(|network| network.links())
        .collect();
    let data_disk = spec.data_disk.as_ref().filter(|_| node.runs_etcd());
    let addons = &cx.user_files.addons;
    let is_preloaded = node.preloads_addons() || addons.iter().any(|addon| addon.is_network_chart);
    let has_addon = is_preloaded && !network_plugins::find(addons).is_empty();
    let is_member = node.runs_etcd() && node.cluster.has_static_bootstrap();
    RecordedNode {
        cluster: shared.name.to_string(),
        name: node.name.into(),
        provider: spec.provider,
        is_control_plane: spec.is_control_plane(),
        is_kubeadm: !node.cluster.has_static_bootstrap(),
        addresses: node.addresses.clone(),
        cards: network_cards(&links),
        gateways: links
            .iter()
            .flat_map(|link| link.gateway.iter().map(|gateway| gateway.0))
            .collect(),
        data_disk: data_disk.map(|disk| disk.device.to_string()),
        disks: spec
            .disks
            .iter()
            .map(|disk| disk.device.to_string())
            .collect(),
        balancer: shared
            .endpoint
            .clone()
            .filter(|_| shared.vip.is_none() && !spec.is_control_plane()),
        api_port: shared.api_port,
        etcd_members: if is_member {
            node.cluster.control_planes.len()
        } else {
            0
        },
        pod_network: match node.cluster.network.plugin {
            NetworkPlugin::Bridge => Some(PodNetwork::Bridge),
            _ => has_addon.then_some(PodNetwork::Addon),
        },
        has_kube_proxy: spec.kube_proxy.enabled,
        dns_domain: (node.cluster.has_static_bootstrap() && shared.dns.coredns)
            .then(|| shared.dns_domain.to_string()),
        pod_subnets: shared.pod_subnet.iter().map(|subnet| subnet.0).collect(),
        image_repository: node.cluster.spec.kubernetes.image_repository.to_string(),
        pause_image: node.images.pause.clone(),
        etcd_image: node.images.etcd.clone(),
        bin_dir: node.layout.bin.clone(),
        config_dir: node.layout.config.clone(),
        cni_config_dir: node.layout.cni_config.clone(),
    }
}

/// Returns the names of the physical interfaces, each once.
fn network_cards(links: &[Link]) -> Vec<String> {
    let members = |link: &Link| link.bond.as_ref().map(|bond| bond.interfaces.clone());
    let is_bond =
        |name: &String| (links.iter()).any(|link| link.bond.is_some() && link.interface.0 == *name);
    let mut cards = Vec::new();
    for card in links
        .iter()
        .flat_map(|link| members(link).unwrap_or(vec![link.interface.clone()]))
    {
        if !cards.contains(&card.0) && !is_bond(&card.0) {
            cards.push(card.0);
        }
    }
    cards
}
