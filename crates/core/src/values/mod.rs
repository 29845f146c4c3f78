//! Values that are parsed once, when the spec is read.

mod label;
mod path;
mod url;

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU16;
use std::str::FromStr;
use std::time::Duration;

use derive_more::Display;
use ipnet::IpNet;

pub use self::url::web_url;
pub use label::{Taint, check_kubelet_label, check_label, kubelet_may_set};
pub use path::ImagePath;

use crate::version::Version;

/// Gives a type with `FromStr` and `Display` its place in the spec and the schema, as text.
#[macro_export]
macro_rules! written_as_text {
    ($($type:ty),+) => {$(
        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(reader: D) -> Result<Self, D::Error> {
                <String as serde::Deserialize>::deserialize(reader)?.parse().map_err(serde::de::Error::custom)
            }
        }

        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, writer: S) -> Result<S::Ok, S::Error> {
                writer.collect_str(self)
            }
        }

        impl schemars::JsonSchema for $type {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({"type": "string"})
            }
        }
    )+};
}

written_as_text!(Version, PortRange, Endpoint, Mode, Lifetime);

/// A wrapper with its own parser, which shows as what it wraps.
#[macro_export]
macro_rules! parsed {
    ($(#[$doc:meta])* $name:ident($inner:ty), $parse:expr) => {
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
        $(#[$doc])*
        pub struct $name(pub $inner);

        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                let parse: fn(&str) -> Result<$inner, String> = $parse;
                parse(text).map(Self)
            }
        }

        $crate::values::written_as_text!($name);
    };
}

/// Text that passes `$valid`, and is otherwise refused as not being `$what`.
#[macro_export]
macro_rules! checked_text {
    ($(#[$doc:meta])* $name:ident, $what:literal, $valid:expr) => {
        $crate::values::parsed!(
            $(#[$doc])*
            #[derive(derive_more::Deref)]
            #[deref(forward)]
            $name(String),
            |text| {
                let valid: fn(&str) -> bool = $valid;
                if valid(text) {
                    Ok(text.to_owned())
                } else {
                    Err(format!("{text:?} is not {}", $what))
                }
            }
        );
    };
}

pub use {checked_text, parsed, written_as_text};

checked_text!(
    DnsName,
    "a DNS name: use lower-case letters, digits, `-` and `.`, with a letter or digit at each end",
    is_dns_name
);
checked_text!(Host, "an IP address or a DNS name", |text| {
    text.parse::<IpAddr>().is_ok() || is_host_name(&text.to_lowercase())
});
checked_text!(San, "an IP address or a lower-case DNS name", |text| {
    text.parse::<IpAddr>().is_ok() || is_host_name(text.strip_prefix("*.").unwrap_or(text))
});
checked_text!(
    /// The name of a user, a module, an interface or a file.
    Name,
    "a plain name: use letters, digits, `_`, `-` and `.`, starting with a letter or digit",
    |text| text.len() <= 64 && text.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_') && only(text, "_-.")
);
checked_text!(
    /// A path that is safe, unquoted, in every file that names it.
    PlainPath,
    "a plain absolute path: start with `/`, and use letters, digits and `_-.+/`, with no `..`",
    |text| only(text, "_-.+/") && text.parse::<ImagePath>().is_ok()
);
checked_text!(Device, "a device: give its path in /dev", |text| {
    text.starts_with("/dev/") && only(text, "_-.+/:=@") && text.parse::<ImagePath>().is_ok()
});
checked_text!(
    /// One line of text.
    Line,
    "one line of text: remove the control character (a YAML `>` or `|` block ends in a line break; `>-` does not)",
    |text| !text.contains(|c: char| c.is_control() || "\u{2028}\u{2029}".contains(c) || is_noncharacter(c))
);

/// systemd takes these for broken UTF-8, and then reads nothing of an environment file.
fn is_noncharacter(c: char) -> bool {
    ('\u{fdd0}'..='\u{fdef}').contains(&c) || u32::from(c) & 0xfffe == 0xfffe
}

/// Whether `text` has nothing but ASCII letters, digits and the `punctuation`.
pub fn only(text: &str, punctuation: &str) -> bool {
    !text.is_empty()
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

/// A truth value as Ansible, Packer and the environment write one.
pub fn switch(text: &str) -> Option<bool> {
    match text.to_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Some(true),
        "false" | "no" | "off" | "0" => Some(false),
        _ => None,
    }
}

fn is_dns_name(text: &str) -> bool {
    let is_label = |label: &str| {
        label.len() <= 63 && only(label, "-") && !label.starts_with('-') && !label.ends_with('-')
    };
    text.len() <= 253 && !text.contains(char::is_uppercase) && text.split('.').all(is_label)
}

/// A name that ends in a number is a mistyped address.
fn is_host_name(text: &str) -> bool {
    is_dns_name(text)
        && !text
            .rsplit('.')
            .next()
            .is_some_and(|label| label.bytes().all(|c| c.is_ascii_digit()))
}

parsed!(FilePath(ImagePath), str::parse);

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

const DAY: u64 = 86_400;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lifetime(pub Duration);

impl Lifetime {
    pub fn days(days: u64) -> Self {
        Self(Duration::from_secs(days * DAY))
    }
}

impl FromStr for Lifetime {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match humantime::parse_duration(text) {
            Ok(span) if (1..=100 * 366 * DAY).contains(&span.as_secs()) => Ok(Self(span)),
            _ => Err(format!(
                "{text:?} is not a time from 1s to 100y; give a unit, as in 24h or 365d"
            )),
        }
    }
}

/// A lifetime is shown in days, as humantime's months and years would make 365 days `11months
/// 30days 3h 50m 24s`.
impl fmt::Display for Lifetime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let days = self.0.as_secs() / DAY;
        let rest = self.0 - Self::days(days).0;
        match (days, humantime::format_duration(rest)) {
            (0, shown) => write!(f, "{shown}"),
            _ if rest.is_zero() => write!(f, "{days}d"),
            (_, shown) => write!(f, "{days}d {shown}"),
        }
    }
}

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

/// A file mode, which is always read as octal, quoted or not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display)]
#[display("{_0:04o}")]
pub struct Mode(pub u32);

impl FromStr for Mode {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        u32::from_str_radix(text.strip_prefix("0o").unwrap_or(text), 8)
            .ok()
            .filter(|mode| *mode <= 0o7777)
            .map(Self)
            .ok_or_else(|| format!("{text:?} is not an octal mode, such as \"0644\""))
    }
}
