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

/// serde cannot flatten one section into another that refuses unknown keys.
macro_rules! with_link_keys {
    ($name:ident { $($more:tt)* }) => {
        record! {
            $name {
                /// The interface's name or MAC address. With `bond`, the name to give the bond.
                interface: Interface,
                /// Makes the interface a bond of others.
                bond: Option<Bond>,
                /// Puts the addresses on this VLAN of the interface, which is named like `vlan100`.
                vlan: Option<u16>,
                /// The largest packet, in bytes.
                mtu: Option<u16>,
                /// Addresses with their prefix lengths, such as `10.0.0.5/24`.
                addresses: OneOrMore<InterfaceAddress>,
                /// The default route, one for each family.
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
    /// Gives the interface the node's `address` with this prefix length, in place of `addresses`. A pair of addresses takes a pair.
    #[serde(default)]
    prefix_length: OneOrMore<u8>,
    /// DNS servers.
    #[serde(default)]
    nameservers: Vec<Address>,
    /// More interfaces, or more VLANs of one.
    #[serde(default)]
    others: Vec<Link>,
    /// Read from the base by `bake`. Otherwise `networkd`, or under sysvinit the family's own scripts.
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
        /// Their names or MAC addresses.
        interfaces: Vec<Interface>,
        /// The default is `active-backup`, which needs nothing of the switch.
        mode: Option<BondMode>,
    }
}

record! {
    Route {
        /// The subnet that it leads to.
        to: Subnet,
        /// The next hop. Without one, the subnet is on the link.
        via: Option<Address>,
        /// A lower one wins.
        metric: Option<u32>,
    }
}
