//! Takes the machines through the stages. The first machine asks the API for all of them.

use std::net::IpAddr;

use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::watch::Watch;
use super::{fitting, objects, stages};
use crate::node::needs::Thing;
use crate::node::provider::QEMU_AGENT;
use crate::plan::PodNetwork;
use crate::values::Endpoint;

const FIRST: usize = 0;

/// What the stages have told of a machine.
#[derive(Clone, Default)]
struct Found {
    address: String,
    name: String,
    pod_range: String,
    /// Its pod's UID and address.
    pod: (String, String),
}

pub fn run(watch: &mut Watch, server: IpAddr, scripts: usize) -> Result<()> {
    let (all, nodes) = (watch.candidates, 0..watch.candidates.len());
    let first = &all.first().context("there is no machine")?.subject;
    let mut found = vec![Found::default(); all.len()];
    for node in nodes.clone() {
        watch.pass(&stages::BOOT, node, node, &["booted"])?;
    }
    for node in nodes.clone() {
        found[node].address = watch.ask(&stages::NETWORK, node, node, &["network"])?;
    }
    for node in nodes.clone() {
        let peers = found.iter().map(|it| it.address.as_str());
        let peers = peers.filter(|it| it.contains(':') == found[node].address.contains(':'));
        let meet = Vec::from_iter(["meet", &found[node].address].into_iter().chain(peers));
        watch.ask(&stages::NETWORK, node, node, &meet)?;
        if let Some(Endpoint { host, port }) = all[node]
            .subject
            .balancer
            .as_ref()
            .filter(|_| !first.is_kubeadm)
        {
            let target = Endpoint::new(server, first.api_port).to_string();
            watch.ask(
                &stages::NETWORK,
                node,
                node,
                &["balance", host, &port.to_string(), &target],
            )?;
        }
        watch.reach(&stages::NETWORK, node);
    }
    for node in nodes.clone() {
        watch.pass(&stages::RUNTIME, node, node, &["runtime"])?;
    }
    let token = format!("{:06x}.{:016x}", getrandom::u32()? >> 8, getrandom::u64()?);
    for node in nodes.clone() {
        if first.is_kubeadm {
            let verb = if node == FIRST { "init" } else { "join" };
            let text =
                objects::kubeadm(&all[node], node == FIRST, (server, first.api_port), &token)?;
            watch.pass(
                &stages::KUBEADM,
                node,
                node,
                &["set_up", verb, &BASE64_STANDARD.encode(text)],
            )?;
            watch.skip_logs(node)?;
        }
        found[node].name = watch.pass(&stages::KUBELET, node, node, &["kubelet"])?;
    }
    let api = if first.etcd_members > 1 {
        &stages::SHARED_API
    } else {
        &stages::API
    };
    for node in nodes.clone().take(first.etcd_members.max(1)) {
        watch.pass(api, node, node, &["api"])?;
    }
    for node in nodes.clone() {
        found[node].pod_range =
            watch.pass(&stages::NODE, node, FIRST, &["node", &found[node].name])?;
    }
    for node in nodes.clone() {
        let name = format!("nodebake-try-{node}");
        let pod = objects::pod(&name, &found[node].name, &all[node]).to_string();
        let said = watch.pass(&stages::POD, node, FIRST, &["pod", &name, &pod])?;
        let (uid, address) = said
            .lines()
            .last()
            .and_then(|it| it.split_once(' '))
            .unwrap_or_default();
        found[node].pod = (uid.into(), address.into());
    }
    for node in nodes
        .clone()
        .skip(1)
        .filter(|_| first.pod_network.is_some())
    {
        reach_pod(
            watch,
            &found,
            node,
            first.pod_network == Some(PodNetwork::Bridge),
        )?;
    }
    for node in nodes.clone() {
        let mut needs = all[node]
            .subject
            .provider
            .iter()
            .flat_map(|it| it.platform().needs);
        if needs.any(|it| it.thing == Thing::Program(QEMU_AGENT)) {
            watch.wait(&stages::AGENT, node, |machines| {
                machines[node].ping_agent().then(|| Ok(String::new()))
            })?;
            watch.reach(&stages::AGENT, node);
        }
        for script in 0..scripts {
            let said = watch.pass(
                &stages::SCRIPT,
                node,
                node,
                &[&fitting::script_path(script)],
            )?;
            std::fs::write(
                watch
                    .logs
                    .join(format!("{}.script{}.log", all[node].label, script + 1)),
                said,
            )?;
        }
    }
    Ok(())
}

/// With the bridge plugin, the routes between the nodes are the site's, and so are lent here.
fn reach_pod(watch: &mut Watch, found: &[Found], node: usize, needs_routes: bool) -> Result<()> {
    let stage = &stages::POD_NETWORK;
    for (from, to) in [(FIRST, &found[node]), (node, &found[FIRST])]
        .into_iter()
        .filter(|_| needs_routes)
    {
        watch.ask(stage, node, from, &["route", &to.pod_range, &to.address])?;
    }
    let (client, (server, address)) = (&found[FIRST].pod.0, &found[node].pod);
    watch.ask(
        stage,
        node,
        FIRST,
        &[
            "retry",
            "knock",
            client,
            &Endpoint::new(address, 9).to_string(),
        ],
    )?;
    watch
        .pass(stage, node, node, &["has_answered", server])
        .map(drop)
}
