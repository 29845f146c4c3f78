//! A node's interfaces.

use nodebake_core::document::OneOrMore;
use nodebake_core::platform::{NetworkManager, keywords};
use nodebake_core::values::{Address, InterfaceAddress, Name, Subnet, parsed};

use super::section::record;

keywords! {
    BondMode {
        ActiveBackup = "active-backup",
        Lacp = "802.3ad",
        RoundRobin = "balance-rr",
        Xor = "balance-xor",
        Broadcast = "broadcast",
        Tlb = "balance-tlb",
        Alb = "balance-alb",
    }
}

parsed!(
    /// An interface's name, or its MAC address in lower case with colons.
    Interface(String),
    |text| {
        let bytes: Vec<_> = text.split([':', '-']).collect();
        let is_byte = |part: &&str| part.len() == 2 && part.bytes().all(|c| c.is_ascii_hexdigit());
        match text.parse::<Name>() {
            _ if bytes.len() == 6 && bytes.iter().all(is_byte) => Ok(bytes.join(":").to_lowercase()),
            Ok(name) => Ok(name.0),
            Err(_) => Err(format!("{text:?} is neither an interface's name nor a MAC address, such as 52:54:00:12:34:56")),
        }
    }
);

impl Interface {
    pub fn mac(&self) -> Option<&str> {
        self.0.contains(':').then_some(&self.0)
    }
}

/// Defines a record with the keys that `Link` and `Network` share. It is a macro because serde
/// cannot flatten one section into another that refuses unknown keys.
macro_rules! with_link_keys {
    ($name:ident { $($more:tt)* }) => {
        record! {
            $name {
                /// The interface's name or MAC address. With `bond`, the name to give the bond.
                interface: Interface,
                /// Makes the interface a bond of other interfaces.
                bond: Option<Bond>,
                /// The VLAN ID. The addresses go on a new VLAN device, with a name such as `vlan100`.
                vlan: Option<u16>,
                /// The largest packet, in bytes.
                mtu: Option<u16>,
                /// Addresses with their prefix lengths, such as `10.0.0.5/24`.
                addresses: OneOrMore<InterfaceAddress>,
                /// The default gateway, at most one for IPv4 and one for IPv6.
                #[serde(default)]
                gateway: OneOrMore<Address>,
                /// More routes.
                #[serde(default)]
                routes: Vec<Route>,
                $($more)*
            }
        }
    };
}

with_link_keys!(Link {});

with_link_keys!(Network {
    /// Gives the interface the node's `address` with this prefix length, in place of `addresses`. With an IPv4 and an IPv6 address, give two lengths.
    #[serde(default)]
    prefix_length: OneOrMore<u8>,
    /// DNS servers.
    #[serde(default)]
    nameservers: Vec<Address>,
    /// More interfaces, or more VLANs on one interface.
    #[serde(default)]
    others: Vec<Link>,
    /// The program that configures the network. By default, `bake` reads it from the base. If it is unknown, the default is `networkd`, or under sysvinit the distribution's own network scripts.
    manager: Option<NetworkManager>,
});

impl Network {
    /// Returns every link, starting with the one that `network` itself describes.
    pub fn links(&self) -> Vec<Link> {
        let own = self.clone();
        let first = Link {
            interface: own.interface,
            bond: own.bond,
            vlan: own.vlan,
            mtu: own.mtu,
            addresses: own.addresses,
            gateway: own.gateway,
            routes: own.routes,
        };
        [vec![first], own.others].concat()
    }
}

record! {
    Bond {
        /// The bonded interfaces, by name or MAC address.
        interfaces: Vec<Interface>,
        /// The bonding mode. The default is `active-backup`, which needs no configuration on the switch.
        mode: Option<BondMode>,
    }
}

record! {
    Route {
        /// The destination subnet.
        to: Subnet,
        /// The next hop. Without one, the subnet is on the link.
        via: Option<Address>,
        /// The route's metric. Of two routes to one subnet, the one with the lower metric is used.
        metric: Option<u32>,
    }
}
