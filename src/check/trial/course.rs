//! Takes the machines through the stages. The first machine makes the API requests for all of them.

use std::net::IpAddr;

use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use nodebake_core::plan::{PodNetwork, RecordedNode};
use nodebake_core::values::Endpoint;

use super::stand_ins::StandIn;
use super::watch::Watch;
use super::{fitting, objects, stages};
use crate::node::needs::Thing;
use crate::node::provider::Platform;
use crate::node::provider::QEMU_AGENT;

const FIRST: usize = 0;

/// The pod that the trial runs on a node.
struct Pod {
    uid: String,
    address: String,
}

pub fn run(watch: &mut Watch, server: IpAddr, scripts: usize) -> Result<()> {
    let candidates = watch.candidates;
    let first = &candidates.first().context("there is no machine")?.subject;
    let nodes = 0..candidates.len();
    for node in nodes.clone() {
        watch.pass(&stages::BOOT, node, node, &["booted"])?;
    }
    join_network(watch, first, server)?;
    for node in nodes.clone() {
        watch.pass(&stages::RUNTIME, node, node, &["runtime"])?;
    }
    let names = start_kubelets(watch, first, server)?;
    let api = if first.etcd_members > 1 {
        &stages::SHARED_API
    } else {
        &stages::API
    };
    for node in nodes.clone().take(first.etcd_members.max(1)) {
        watch.pass(api, node, node, &["api"])?;
    }
    for (node, name) in names.iter().enumerate() {
        watch.pass(&stages::NODE, node, FIRST, &["node", name])?;
    }
    let mut pods = Vec::new();
    for (node, name) in names.iter().enumerate() {
        pods.push(start_pod(watch, node, name)?);
    }
    use_network(watch, first, &pods)?;
    for node in nodes {
        ping_agent(watch, node)?;
        run_scripts(watch, node, scripts)?;
    }
    Ok(())
}

fn join_network(watch: &mut Watch, first: &RecordedNode, server: IpAddr) -> Result<()> {
    let stage = &stages::NETWORK;
    let mut addresses = Vec::new();
    for node in 0..watch.candidates.len() {
        addresses.push(watch.ask(stage, node, node, &["network"])?);
    }
    for (node, own) in addresses.iter().enumerate() {
        if addresses.len() > 1 {
            watch.ask(stage, node, node, &["ignore_gateway"])?;
        }
        let is_peer = |peer: &&String| *peer != own && peer.contains(':') == own.contains(':');
        for peer in addresses.iter().filter(is_peer) {
            let said = watch.ask(stage, node, node, &["meet", own, peer])?;
            if !said.is_empty() {
                watch.stand_ins.insert(StandIn::Routers);
            }
        }
        let balancer = &watch.candidates[node].subject.balancer;
        if let Some(Endpoint { host, port }) = balancer.as_ref().filter(|_| !first.is_kubeadm) {
            let target = Endpoint::new(server, first.api_port).to_string();
            watch.ask(
                stage,
                node,
                node,
                &["balance", host, &port.to_string(), &target],
            )?;
            watch.stand_ins.insert(StandIn::Balancer);
        }
        watch.reach(stage, node);
    }
    Ok(())
}

/// Returns the name under which each kubelet registers.
fn start_kubelets(watch: &mut Watch, first: &RecordedNode, server: IpAddr) -> Result<Vec<String>> {
    // A bootstrap token has 6 characters, a dot and 16 more. The shift leaves 24 bits, which is 6 hex digits.
    let token = format!("{:06x}.{:016x}", getrandom::u32()? >> 8, getrandom::u64()?);
    let mut names = Vec::new();
    for (node, candidate) in watch.candidates.iter().enumerate() {
        if first.is_kubeadm {
            let verb = if node == FIRST { "init" } else { "join" };
            let text = objects::kubeadm(candidate, node == FIRST, server, first.api_port, &token)?;
            let call = ["set_up", verb, &BASE64_STANDARD.encode(text)];
            watch.pass(&stages::KUBEADM, node, node, &call)?;
            watch.skip_logs(node)?;
        }
        names.push(watch.pass(&stages::KUBELET, node, node, &["kubelet"])?);
    }
    Ok(names)
}

fn start_pod(watch: &mut Watch, node: usize, node_name: &str) -> Result<Pod> {
    let name = format!("nodebake-try-{node}");
    let manifest = objects::pod(&name, node_name, &watch.candidates[node]).to_string();
    let said = watch.pass(&stages::POD, node, FIRST, &["pod", &name, &manifest])?;
    let last_line = said.lines().last().unwrap_or_default();
    let (uid, address) = last_line.split_once(' ').unwrap_or_default();
    Ok(Pod {
        uid: uid.into(),
        address: address.into(),
    })
}

/// Tests the pod network, Services and DNS. A stage that would only test a stand-in is left out, with the reason.
fn use_network(watch: &mut Watch, first: &RecordedNode, pods: &[Pod]) -> Result<()> {
    let why_apart = match first.pod_network {
        _ if pods.len() == 1 => None,
        None => Some("the images include no pod network"),
        Some(PodNetwork::Bridge) if first.is_kubeadm => {
            Some("under kubeadm, `bridge` has no routes between nodes")
        }
        Some(PodNetwork::Bridge) if watch.stand_ins.contains(&StandIn::Routers) => {
            Some("the nodes are on different subnets, where `bridge` depends on the site's routers")
        }
        Some(_) => None,
    };
    for node in 1..pods.len() {
        match why_apart {
            Some(reason) => watch.leave_out(&stages::POD_NETWORK, node, reason),
            None => reach_pod(watch, pods, node)?,
        }
    }
    let service = watch.ask(&stages::SERVICE, FIRST, FIRST, &["api_service"])?;
    for (node, pod) in pods.iter().enumerate() {
        let subject = &watch.candidates[node].subject;
        if !subject.has_kube_proxy && first.pod_network != Some(PodNetwork::Addon) {
            for stage in [&stages::SERVICE, &stages::DNS] {
                watch.leave_out(stage, node, "the image's record names no kube-proxy");
            }
            continue;
        }
        let connect = ["retry", "connect", &pod.uid, &service, "443"];
        watch.pass(&stages::SERVICE, node, node, &connect)?;
        match (&first.dns_domain, why_apart) {
            (None, _) => watch.leave_out(
                &stages::DNS,
                node,
                "nodebake does not install this cluster's DNS",
            ),
            (_, Some(reason)) => watch.leave_out(&stages::DNS, node, reason),
            (Some(domain), None) => {
                let name = format!("kubernetes.default.svc.{domain}");
                let look_up = ["retry", "look_up", &pod.uid, &name, &service];
                watch.pass(&stages::DNS, node, node, &look_up)?;
            }
        }
    }
    Ok(())
}

fn reach_pod(watch: &mut Watch, pods: &[Pod], node: usize) -> Result<()> {
    let stage = &stages::POD_NETWORK;
    let server = &pods[node];
    // Nothing in the pod listens on port 9 (discard), so a refused connection shows that the pod was reached.
    let closed_port = Endpoint::new(&server.address, 9).to_string();
    watch.ask(
        stage,
        node,
        FIRST,
        &["retry", "knock", &pods[FIRST].uid, &closed_port],
    )?;
    watch.pass(stage, node, node, &["has_answered", &server.uid])?;
    Ok(())
}

fn ping_agent(watch: &mut Watch, node: usize) -> Result<()> {
    let provider = watch.candidates[node].subject.provider;
    let mut needs = provider
        .iter()
        .flat_map(|provider| Platform::of(*provider).needs);
    if needs.any(|need| need.thing == Thing::Program(QEMU_AGENT)) {
        watch.wait(&stages::AGENT, node, |machines| {
            machines[node].ping_agent().then(|| Ok(String::new()))
        })?;
        watch.reach(&stages::AGENT, node);
    }
    Ok(())
}

fn run_scripts(watch: &mut Watch, node: usize, count: usize) -> Result<()> {
    for script in 0..count {
        let said = watch.pass(
            &stages::SCRIPT,
            node,
            node,
            &[&fitting::script_path(script)],
        )?;
        let log = format!("{}.script{}.log", watch.candidates[node].label, script + 1);
        std::fs::write(watch.logs.join(log), said)?;
    }
    Ok(())
}
