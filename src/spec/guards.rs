//! The settings of a node's firewall and of SELinux.

use std::fmt;
use std::str::FromStr;

use nodebake_core::platform::keywords;
use nodebake_core::values::{PortRange, Subnet, written_as_text};

use super::section::section;

keywords! { FirewallManager { Firewalld = "firewalld", Ufw = "ufw", None = "none" } }

keywords! { SelinuxMode { Enforcing = "enforcing", Permissive = "permissive", Disabled = "disabled" } }

keywords! { Transport { Tcp = "tcp", Udp = "udp", Sctp = "sctp" } }

section! {
    Firewall {
        /// The firewall in which nodebake opens the node's ports. The default is the one that the base starts. With `none`, nodebake leaves every firewall alone. This neither installs nor enables a firewall.
        manager: Option<FirewallManager>,
        /// The subnets of the cluster's nodes. Only the API, the NodePorts and kube-proxy's health port are open to other addresses. The default is the private ranges, and the `address` of each node.
        node_subnets: Vec<Subnet>,
        /// More traffic to accept from nodes and pods, such as that of a network add-on. An item is like `4789/udp`, `9100-9110/tcp`, or one of `esp`, `gre`, `ipip` and `vrrp`.
        ports: Option<Vec<Traffic>>,
    }
}

/// What a rule of a firewall lets in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Traffic {
    Ports {
        first: u16,
        last: u16,
        transport: Transport,
    },
    /// An IP protocol that has no ports.
    Protocol { name: &'static str, number: u8 },
}

written_as_text!(Traffic);

impl Traffic {
    pub const VRRP: Self = Self::protocol("vrrp", 112);
    const PROTOCOLS: [Self; 4] = [
        Self::protocol("esp", 50),
        Self::protocol("gre", 47),
        Self::protocol("ipip", 4),
        Self::VRRP,
    ];

    const fn protocol(name: &'static str, number: u8) -> Self {
        Self::Protocol { name, number }
    }

    pub const fn ports(first: u16, last: u16, transport: Transport) -> Self {
        Self::Ports {
            first,
            last,
            transport,
        }
    }

    pub const fn tcp(port: u16) -> Self {
        Self::ports(port, port, Transport::Tcp)
    }

    pub const fn udp(port: u16) -> Self {
        Self::ports(port, port, Transport::Udp)
    }
}

impl FromStr for Traffic {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut protocols = Self::PROTOCOLS.into_iter();
        if let Some(protocol) = protocols.find(|protocol| protocol.to_string() == text) {
            return Ok(protocol);
        }
        let unknown = || {
            format!(
                "{text:?} is neither ports from 1 to 65535 with their protocol, such as 4789/udp or 9100-9110/tcp, nor one of esp, gre, ipip and vrrp"
            )
        };
        let (ports, word) = text.split_once('/').ok_or_else(unknown)?;
        let mut transports = [Transport::Tcp, Transport::Udp, Transport::Sctp].into_iter();
        let transport = transports.find(|transport| transport.word() == word);
        let PortRange(first, last) = if ports.contains('-') {
            ports.parse()?
        } else {
            let port = ports.parse::<u16>().ok().filter(|port| *port > 0);
            port.map(|port| PortRange(port, port)).ok_or_else(unknown)?
        };
        Ok(Self::ports(first, last, transport.ok_or_else(unknown)?))
    }
}

impl fmt::Display for Traffic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Protocol { name, .. } => f.write_str(name),
            Self::Ports {
                first,
                last,
                transport,
            } => {
                write!(f, "{first}")?;
                if last != first {
                    write!(f, "-{last}")?;
                }
                write!(f, "/{transport}")
            }
        }
    }
}
