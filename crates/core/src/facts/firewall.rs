//! The firewalls that a Linux system starts at boot.

use anyhow::Result;

use super::os_release::setting;
use super::units;
use crate::rootfs::ReadFs;

/// ufw runs this file, if it is executable, each time that it has loaded its rules.
pub const UFW_HOOK: &str = "/etc/ufw/after.init";

/// The services that load a fixed set of rules, each with a file of those rules.
const RULE_LOADERS: [(&str, &str); 6] = [
    ("nftables.service", "/etc/nftables.conf"),
    ("nftables.service", "/etc/sysconfig/nftables.conf"),
    ("netfilter-persistent.service", "/etc/iptables/rules.v4"),
    ("netfilter-persistent.service", "/etc/iptables/rules.v6"),
    ("iptables.service", "/etc/sysconfig/iptables"),
    ("ip6tables.service", "/etc/sysconfig/ip6tables"),
];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Firewalls {
    pub starts_firewalld: bool,
    /// The installed firewalld is older than 0.9, and so reads no policies.
    pub has_old_firewalld: bool,
    pub starts_ufw: bool,
    /// The system has its own executable [`UFW_HOOK`].
    pub has_ufw_hook: bool,
    /// ufw is set to drop all IPv6 traffic.
    pub ufw_drops_ipv6: bool,
    /// The files of fixed rules that are loaded at boot, and that turn away whatever they do not list.
    pub closed_rule_files: Vec<&'static str>,
}

impl Firewalls {
    pub fn read(fs: &dyn ReadFs) -> Result<Self> {
        let says = |path: &str, key: &str, word: &str| -> Result<bool> {
            let text = fs.text(path)?.unwrap_or_default();
            Ok(setting(&text, key).is_some_and(|value| value.eq_ignore_ascii_case(word)))
        };
        let mut closed_rule_files = Vec::new();
        for (unit, path) in RULE_LOADERS {
            let rules = fs.text(path)?.unwrap_or_default();
            if rules.lines().any(closes_a_chain) && units::is_enabled(fs, unit)? {
                closed_rule_files.push(path);
            }
        }
        let hook = fs.find(UFW_HOOK)?;
        Ok(Self {
            starts_firewalld: starts(fs, "firewalld")?,
            has_old_firewalld: fs.exists("/usr/lib/firewalld/zones")?
                && !fs.exists("/usr/lib/firewalld/policies")?,
            // Ubuntu enables the service on every system, and leaves the choice to this file.
            starts_ufw: says("/etc/ufw/ufw.conf", "ENABLED", "yes")? && starts(fs, "ufw")?,
            has_ufw_hook: hook.is_some_and(|(_, stat)| stat.mode & 0o111 != 0),
            ufw_drops_ipv6: says("/etc/default/ufw", "IPV6", "no")?,
            closed_rule_files,
        })
    }
}

/// Whether the service starts at boot, by its unit or else by its init script.
fn starts(fs: &dyn ReadFs, service: &str) -> Result<bool> {
    if fs.exists("/lib/systemd/systemd")? || fs.exists("/usr/lib/systemd/systemd")? {
        return units::is_enabled(fs, &format!("{service}.service"));
    }
    let links = [fs.entries("/etc/rcS.d")?, fs.entries("/etc/rc2.d")?].concat();
    let mut names = links.iter().filter_map(|link| link.file_name()?.to_str());
    Ok(names.any(|name| name.starts_with('S') && name.ends_with(service)))
}

/// Whether a line of nft's or iptables' rules turns away all packets that no earlier rule accepted.
fn closes_a_chain(line: &str) -> bool {
    let rule = line.split('#').next().unwrap_or_default();
    let words: Vec<_> = rule.split([' ', '\t', ';']).collect();
    let words: Vec<_> = words.into_iter().filter(|word| !word.is_empty()).collect();
    let has_drop_policy = words.windows(2).any(|pair| pair == ["policy", "drop"]);
    has_drop_policy
        || matches!(
            words.as_slice(),
            [":INPUT" | ":FORWARD", "DROP", ..]
                | ["-A", "INPUT" | "FORWARD", "-j", "DROP" | "REJECT", ..]
                | ["drop" | "reject", ..]
                | ["counter", "drop" | "reject", ..]
        )
}
