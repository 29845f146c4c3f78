//! URLs: following a redirect, choosing a proxy, and showing one without its secrets.

use std::net::IpAddr;

use anyhow::{Context, Result};
use ipnet::IpNet;
use nodebake_core::error::bad_input;
use nodebake_core::values::web_url;
use ureq::Proxy;
use url::{Host, Url};

use super::options::env_text;

/// Returns the URL without its query, which may be a signature that grants access. The rest stays
/// as written, as lock files hold it.
pub fn shown(url: &str) -> &str {
    url.split(['?', '#']).next().unwrap_or(url)
}

pub fn parse(url: &str) -> Result<Url> {
    web_url(url).with_context(|| format!("{:?} is not an HTTP URL", shown(url)))
}

pub fn is_secure(url: &Url) -> bool {
    url.scheme() == "https"
}

/// Where a `Location` header leads.
pub fn follow(from: &Url, location: &str) -> Result<Url> {
    parse(from.join(location).as_ref().map_or(location, Url::as_str))
}

pub fn is_loopback(url: &Url) -> bool {
    url.domain() == Some("localhost") || address(url).is_some_and(|address| address.is_loopback())
}

fn address(url: &Url) -> Option<IpAddr> {
    match url.host()? {
        Host::Domain(_) => None,
        Host::Ipv4(address) => Some(address.into()),
        Host::Ipv6(address) => Some(address.into()),
    }
}

/// Reads a proxy variable, whose name may be in lower or in upper case.
pub fn proxy_variable(name: &str) -> Option<String> {
    env_text(name).or_else(|| env_text(&name.to_uppercase()))
}

/// The proxy that the environment names for this URL. Loopback never has one.
pub fn proxy(url: &Url) -> Result<Option<Proxy>> {
    if is_loopback(url) || proxy_variable("no_proxy").is_some_and(|list| is_listed(url, &list)) {
        return Ok(None);
    }
    let own = format!("{}_proxy", url.scheme());
    let named = |name| Some((name, proxy_variable(name)?));
    let Some((name, value)) = named(&own).or_else(|| named("all_proxy")) else {
        return Ok(None);
    };
    // The value may hold a password.
    let proxy = Proxy::new(&value)
        .ok()
        .filter(|_| !value.starts_with("socks"));
    proxy.map(Some).ok_or_else(|| {
        bad_input!("{name} is not an HTTP proxy; write it as http://proxy.example.org:3128")
    })
}

/// Reads `no_proxy` as curl and Go do: a name covers its subdomains, and a subnet its addresses.
fn is_listed(url: &Url, list: &str) -> bool {
    let host = format!(".{}", url.host_str().unwrap_or_default());
    let port = url.port_or_known_default().unwrap_or_default();
    list.split([',', ' ']).any(|entry| {
        let subnet = entry.parse::<IpNet>().ok();
        if let Some(subnet) = subnet.or(entry.parse::<IpAddr>().ok().map(IpNet::from)) {
            return address(url).is_some_and(|address| subnet.contains(&address));
        }
        let suffix = format!(".{}", entry.trim_start_matches(['*', '.']).to_lowercase());
        entry == "*" || host.ends_with(&suffix) || format!("{host}:{port}").ends_with(&suffix)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_covers_subdomains_ports_and_subnets() {
        for (url, list, expected) in [
            ("https://a.example.org/x", "other, example.org", true),
            ("https://example.org", ".example.org", true),
            ("https://a.example.org", "*.Example.org", true),
            ("https://notexample.org", "example.org,", false),
            ("https://example.org", "example.org:443", true),
            ("http://example.org", "example.org:443", false),
            ("http://10.1.2.3:5000", "10.0.0.0/8", true),
            ("http://[fd00::1]", "fd00::1", true),
            ("http://11.1.2.3", "10.0.0.0/8", false),
            ("http://anything", "*", true),
        ] {
            assert_eq!(
                is_listed(&parse(url).unwrap(), list),
                expected,
                "{url} {list}"
            );
        }
    }

    #[test]
    fn a_location_may_be_relative() {
        let from = parse("https://a.example/b/c?old").unwrap();
        for (location, expected) in [
            ("https://x.example/y", "https://x.example/y"),
            ("//x.example/y", "https://x.example/y"),
            ("/y?to=http://z", "https://a.example/y?to=http://z"),
            ("y", "https://a.example/b/y"),
            ("../y", "https://a.example/y"),
        ] {
            assert_eq!(follow(&from, location).unwrap().to_string(), expected);
        }
        assert!(follow(&from, "file:///etc/passwd").is_err());
    }
}
