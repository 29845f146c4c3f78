//! A node's `network` as the devices that carry it: interfaces, bonds and VLANs.

use std::net::IpAddr;

use ipnet::IpNet;
use nodebake_core::values::{Address, Subnet};
use serde::Serialize;

use crate::node::Node;
use crate::spec::{BondMode, Interface, Link, Network, Route};

const ETHERNET_MTU: u16 = 1500;

/// What the templates of each network manager are given.
#[derive(Default, Serialize)]
pub struct Device {
    /// The interface's name, or its MAC address if `is_mac` is set.
    pub interface: String,
    pub is_mac: bool,
    /// The name of the device's files, without their extension.
    pub stem: String,
    pub mtu: Option<u16>,
    /// The bonding mode, if the device is a bond.
    pub mode: Option<BondMode>,
    /// The bond that the device is part of.
    pub bond: Option<String>,
    pub vlan: Option<Vlan>,
    /// The VLANs that the device carries.
    pub vlans: Vec<String>,
    pub families: Vec<Family>,
    pub nameservers: Vec<Address>,
}

#[derive(Serialize)]
pub struct Vlan {
    id: u16,
    parent: String,
    parent_is_mac: bool,
}

#[derive(Serialize)]
pub struct Family {
    pub ipv6: bool,
    pub addresses: Vec<IpNet>,
    pub gateway: Option<IpAddr>,
    /// A gateway outside the device's subnets. It cannot be reached until a route says that it is on the link.
    pub far_gateway: Option<IpAddr>,
    pub routes: Vec<Route>,
    nameservers: Vec<Address>,
}

#[derive(Default)]
struct Devices(Vec<Device>);

impl Devices {
    /// Finds or adds a device. Its MTU becomes the largest of those of the devices that it carries.
    fn entry(&mut self, interface: &Interface, mtu: Option<u16>) -> &mut Device {
        let index = self
            .0
            .iter()
            .position(|device| device.interface == interface.0)
            .unwrap_or_else(|| {
                let name = format!("nodebake-{}", interface.0.replace(':', ""));
                self.0.push(Device {
                    interface: interface.0.clone(),
                    is_mac: interface.mac().is_some(),
                    stem: if self.0.is_empty() {
                        "nodebake".into()
                    } else {
                        name
                    },
                    ..Device::default()
                });
                self.0.len() - 1
            });
        let device = &mut self.0[index];
        device.mtu = device.mtu.max(mtu);
        device
    }
}

/// The device that has the first addresses comes first.
pub fn devices(node: &Node, network: &Network) -> Vec<Device> {
    let links = network.links();
    let mut devices = Devices::default();
    // A VLAN that states no MTU would take the larger MTU of its parent.
    let usual = links
        .iter()
        .any(|link| link.mtu.is_some() && links.len() > 1)
        .then_some(ETHERNET_MTU);
    for (index, link) in links.iter().enumerate() {
        let vlan = link.vlan.map(|id| (id, Interface(format!("vlan{id}"))));
        let mtu = link.mtu.or(usual);
        let nameservers: Vec<_> = network
            .nameservers
            .iter()
            .filter(|_| index == 0)
            .cloned()
            .collect();
        let own = devices.entry(vlan.as_ref().map_or(&link.interface, |(_, name)| name), mtu);
        own.families
            .extend([false, true].into_iter().filter_map(|ipv6| {
                let services = service_route(node, &links, ipv6).filter(|_| index == 0);
                family(link, ipv6, services, &nameservers)
            }));
        own.nameservers = nameservers;
        if let Some((id, name)) = vlan {
            let parent = link.interface.0.clone();
            let parent_is_mac = link.interface.mac().is_some();
            own.vlan = Some(Vlan {
                id,
                parent,
                parent_is_mac,
            });
            devices.entry(&link.interface, mtu).vlans.push(name.0);
        }
    }
    for (link, bond) in links
        .iter()
        .filter_map(|link| Some((link, link.bond.as_ref()?)))
    {
        let own = devices.entry(&link.interface, None);
        own.mode = Some(bond.mode.unwrap_or(BondMode::ActiveBackup));
        let mtu = own.mtu;
        for member in &bond.interfaces {
            devices.entry(member, mtu).bond = Some(link.interface.0.clone());
        }
    }
    devices.0
}

fn family(
    link: &Link,
    ipv6: bool,
    services: Option<Route>,
    nameservers: &[Address],
) -> Option<Family> {
    let addresses = link.addresses.iter().map(|address| address.0);
    let addresses: Vec<_> = addresses
        .filter(|net| net.addr().is_ipv6() == ipv6)
        .collect();
    let gateway = link
        .gateway
        .iter()
        .map(|gateway| gateway.0)
        .find(|gateway| gateway.is_ipv6() == ipv6);
    let is_near = |gateway: &IpAddr| {
        matches!(gateway, IpAddr::V6(address) if address.is_unicast_link_local())
            || addresses.iter().any(|subnet| subnet.contains(gateway))
    };
    let routes = link
        .routes
        .iter()
        .filter(|route| route.to.0.addr().is_ipv6() == ipv6);
    (!addresses.is_empty()).then(|| Family {
        ipv6,
        gateway: gateway.filter(is_near),
        far_gateway: gateway.filter(|gateway| !is_near(gateway)),
        routes: services.into_iter().chain(routes.cloned()).collect(),
        nameservers: nameservers
            .iter()
            .filter(|server| server.0.is_ipv6() == ipv6)
            .cloned()
            .collect(),
        addresses: addresses.clone(),
    })
}

/// Returns a route to the service subnet if no other route covers it. Without one, the kernel refuses a
/// Service's address before kube-proxy can translate it.
fn service_route(node: &Node, links: &[Link], ipv6: bool) -> Option<Route> {
    let to = node
        .cluster_settings()
        .service_subnet
        .iter()
        .find(|subnet| subnet.0.addr().is_ipv6() == ipv6)?;
    let reaches = |link: &Link| {
        link.gateway
            .iter()
            .any(|gateway| gateway.0.is_ipv6() == ipv6)
            || link.routes.iter().any(|route| route.to.0.contains(&to.0))
    };
    (!links.iter().any(reaches)).then_some(Route {
        to: Subnet(to.0),
        via: None,
        metric: None,
    })
}
