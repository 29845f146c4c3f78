//! The machines' private network. Its subnet is the one that the first machine expects.

use std::net::{IpAddr, Ipv4Addr};

use anyhow::{Context, Result};
use ipnet::IpNet;

use super::candidate::Candidate;

/// The address that qemu's DHCP server gives a machine by default.
const USUAL: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 15);
/// qemu's DHCP server hands out this many addresses.
const LEASES: u8 = 16;

/// A port on this host that is forwarded to a port of the first machine.
#[derive(Clone, Copy)]
pub struct PortForward {
    pub host_port: u16,
    pub guest_port: u16,
}

/// A /24 network, on which qemu acts as the DHCP server and as a gateway with no outside access.
pub struct Segment {
    /// The address of the first machine, which gets one even if its image is generic.
    pub first: IpAddr,
    /// The length of a prefix that holds the address of every machine.
    pub prefix: u8,
    pub gateway: Ipv4Addr,
    dns: Ipv4Addr,
    leases: Ipv4Addr,
}

impl Segment {
    pub fn of(all: &[Candidate]) -> Result<Self> {
        let subject = &all.first().context("there is no machine")?.subject;
        let first = subject.addresses.first().copied().unwrap_or(USUAL.into());
        let v4 = |address: &IpAddr| match address {
            IpAddr::V4(address) => Some(*address),
            IpAddr::V6(_) => None,
        };
        let [a, b, c, own] = v4(&first).unwrap_or(USUAL).octets();
        let at = |last| Ipv4Addr::new(a, b, c, last);
        let mut taken: Vec<_> = all
            .iter()
            .flat_map(|candidate| &candidate.subject.addresses)
            .filter_map(v4)
            .collect();
        taken.push(at(own));
        let free = |taken: &[Ipv4Addr], count: u8| {
            let is_free = |start: &u8| (0..count).all(|step| !taken.contains(&at(start + step)));
            (2..255 - count)
                .find(is_free)
                .map(at)
                .context("the nodes' addresses leave too few free addresses in their /24 for the trial's gateway, DNS and DHCP")
        };
        let stated =
            subject.gateways.iter().filter_map(v4).find(|address| {
                address.octets().starts_with(&[a, b, c]) && !taken.contains(address)
            });
        let gateway = stated.map_or_else(|| free(&taken, 1), Ok)?;
        taken.push(gateway);
        let dns = free(&taken, 1)?;
        taken.push(dns);
        let leases = if all.len() == 1 {
            at(own)
        } else {
            free(&taken, LEASES)?
        };
        Ok(Self {
            first,
            prefix: common_prefix(first, all),
            gateway,
            dns,
            leases,
        })
    }

    /// The MAC address that qemu gives the gateway.
    pub fn gateway_mac(&self) -> String {
        let [a, b, c, d] = self.gateway.octets();
        format!("52:55:{a:02x}:{b:02x}:{c:02x}:{d:02x}")
    }

    /// The `-netdev` option for qemu's user network, with outside access turned off.
    pub fn option(&self, forward: Option<PortForward>) -> String {
        let Self {
            first,
            gateway,
            dns,
            leases,
            ..
        } = self;
        let [a, b, c, _] = gateway.octets();
        let forward = forward.filter(|_| first.is_ipv4());
        let forward = forward.map(
            |PortForward {
                 host_port,
                 guest_port,
             }| format!(",hostfwd=tcp:127.0.0.1:{host_port}-{first}:{guest_port}"),
        );
        format!(
            "user,restrict=on,ipv6=off,ipv4=on,net={a}.{b}.{c}.0/24,host={gateway},dns={dns},dhcpstart={leases}{}",
            forward.unwrap_or_default()
        )
    }
}

/// Returns the longest prefix length that covers every machine's address, up to /24 or /64.
fn common_prefix(first: IpAddr, all: &[Candidate]) -> u8 {
    let longest = if first.is_ipv4() { 24 } else { 64 };
    let addresses = all
        .iter()
        .filter_map(|candidate| candidate.subject.addresses.first());
    let holds_all = |length: &u8| {
        IpNet::new(first, *length)
            .is_ok_and(|subnet| addresses.clone().all(|address| subnet.contains(address)))
    };
    (8..=longest).rev().find(holds_all).unwrap_or(longest)
}
