//! Addresses, subnets, ports and endpoints.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU16;
use std::str::FromStr;

use derive_more::Display;
use ipnet::IpNet;

use super::text::is_host_name;
use super::{parsed, written_as_text};

parsed!(Address(IpAddr), |text| match text.parse::<IpAddr>() {
    Ok(address) if address.is_unspecified() || address.is_multicast() => {
        Err(format!("{text} cannot be one machine's address"))
    }
    Ok(address) => Ok(address),
    Err(_) => Err(format!(
        "{text:?} is not an IP address; write it with no prefix length, and a pair as a list"
    )),
});

parsed!(InterfaceAddress(IpNet), |text| {
    text.parse().map_err(|_| {
        format!("{text:?} is not an address with its prefix length, such as 10.0.0.5/24")
    })
});

parsed!(Subnet(IpNet), |text| match text.parse::<IpNet>() {
    Ok(net) if net == net.trunc() => Ok(net),
    Ok(net) => Err(format!(
        "{text} is not the start of its subnet; did you mean `{}`?",
        net.trunc()
    )),
    Err(_) => Err(format!(
        "{text:?} is not a subnet, such as 10.233.0.0/18; write a pair as a list"
    )),
});

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display)]
#[display("{_0}-{_1}")]
pub struct PortRange(pub u16, pub u16);

impl FromStr for PortRange {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let port = |text: &str| text.trim().parse().ok().filter(|port| *port > 0);
        match text
            .split_once('-')
            .and_then(|(low, high)| port(low).zip(port(high)))
        {
            Some((low, high)) if low <= high => Ok(Self(low, high)),
            Some((high, low)) => Err(format!(
                "the port range {text} is reversed; write {low}-{high}"
            )),
            None => Err(format!(
                "{text:?} is not a range of ports from 1 to 65535, such as 30000-32767"
            )),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    /// A DNS name or an address, without brackets.
    pub host: String,
    pub port: u16,
}

impl Endpoint {
    pub fn new(host: impl ToString, port: u16) -> Self {
        Self {
            host: host.to_string(),
            port,
        }
    }

    pub fn url(&self) -> String {
        format!("https://{self}")
    }
}

impl FromStr for Endpoint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bare = text
            .strip_prefix("https://")
            .unwrap_or(text)
            .trim_end_matches('/')
            .to_lowercase();
        if let Some(socket) = bare
            .parse::<SocketAddr>()
            .ok()
            .filter(|socket| socket.port() > 0)
        {
            return Ok(Self::new(socket.ip(), socket.port()));
        }
        bare.rsplit_once(':')
            .filter(|(host, _)| is_host_name(host))
            .and_then(|(host, port)| Some(Self::new(host, port.parse::<NonZeroU16>().ok()?.get())))
            .ok_or_else(|| {
                format!(
                    "{text:?} is not HOST:PORT, such as api.example.org:6443 or \"[fd00::1]:6443\""
                )
            })
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host.contains(':') {
            write!(f, "[{}]:{}", self.host, self.port)
        } else {
            write!(f, "{}:{}", self.host, self.port)
        }
    }
}

written_as_text!(PortRange, Endpoint);
