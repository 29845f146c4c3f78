//! What is kept of the base's own files for ifupdown and network-scripts, which nodebake replaces.

/// The options that nodebake's own stanza sets.
const OWN_OPTIONS: [&str; 7] = [
    "address",
    "netmask",
    "broadcast",
    "network",
    "gateway",
    "pointopoint",
    "dns-nameservers",
];
/// The prefixes of the keys that nodebake's own `ifcfg` file sets.
const OWN_KEYS: [&str; 11] = [
    "DEVICE",
    "BOOTPROTO",
    "ONBOOT",
    "IPADDR",
    "PREFIX",
    "NETMASK",
    "NETWORK",
    "BROADCAST",
    "GATEWAY",
    "DNS",
    "IPV6",
];

/// From `/etc/network/interfaces`: the other options of `interface`, and the lines for other interfaces.
pub fn of_ifupdown(text: &str, interface: &str) -> (Vec<String>, Vec<String>) {
    let mut options = Vec::new();
    let mut others = Vec::new();
    let is_replaced = |name: &str| name == interface || name == "lo";
    // The interface that the current stanza is for.
    let mut stanza = "";
    for line in text
        .lines()
        .filter(|line| !line.trim_start().starts_with('#'))
    {
        let words: Vec<_> = line.split_whitespace().collect();
        match words.as_slice() {
            []
            | [
                "source" | "source-directory",
                "/etc/network/interfaces.d" | "/etc/network/interfaces.d/*",
            ] => {}
            ["iface" | "mapping", name, ..] => {
                stanza = name;
                others.extend((!is_replaced(name)).then(|| line.to_owned()));
            }
            [word, names @ ..] if *word == "auto" || word.starts_with("allow-") => {
                let names = names.iter().filter(|name| !is_replaced(name));
                others.extend(names.map(|name| format!("{word} {name}")));
            }
            ["source" | "source-directory", ..] => others.push(line.to_owned()),
            [option, ..] if stanza == interface => {
                options.extend((!OWN_OPTIONS.contains(option)).then(|| line.trim().to_owned()));
            }
            _ if stanza == "lo" => {}
            _ => others.push(line.to_owned()),
        }
    }
    (options, others)
}

/// The other lines of an `ifcfg` file.
pub fn of_network_scripts(text: &str) -> Vec<String> {
    let lines = text.lines().map(str::trim);
    let is_other = |line: &&str| {
        line.contains('=')
            && !line.starts_with('#')
            && !OWN_KEYS.iter().any(|key| line.starts_with(key))
    };
    lines.filter(is_other).map(String::from).collect()
}
