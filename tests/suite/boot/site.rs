//! Nodes boot on this network, which is a bridge in a namespace with no route out.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::thread;

use walkdir::WalkDir;

use crate::support::{Namespace, Run};

pub const GATEWAY: &str = "10.77.0.1";
const GATEWAY_IPV6: &str = "fd00:77::1";

/// Returns the address with its prefix length, and its gateway.
pub fn lease(address: &str) -> [String; 2] {
    if address.contains(':') {
        [format!("{address}/64"), GATEWAY_IPV6.into()]
    } else {
        [format!("{address}/24"), GATEWAY.into()]
    }
}

/// The nodes' network. Dropping it asserts that the nodes left this machine's kernel settings
/// alone.
pub struct TestNetwork {
    pub network: Namespace,
    settings: BTreeMap<PathBuf, String>,
}

impl TestNetwork {
    pub fn create() -> Self {
        let site = Self::without_bridge();
        let network = &site.network;
        network.ip("link add br0 address 02:00:00:00:00:01 type bridge");
        network.ip(&format!("address add {GATEWAY}/24 dev br0"));
        network.ip(&format!("address add {GATEWAY_IPV6}/64 dev br0 nodad"));
        network.ip("link set br0 up");
        network
            .command("sysctl")
            .args(["net.ipv4.ip_forward=1", "net.ipv6.conf.all.forwarding=1"])
            .succeeds();
        site
    }

    /// Creates only the namespace, for a test that makes `br0` itself.
    pub fn without_bridge() -> Self {
        Self {
            network: Namespace::create(),
            settings: host_settings(),
        }
    }
}

impl Drop for TestNetwork {
    fn drop(&mut self) {
        let now = host_settings();
        let changed: Vec<_> = (self.settings.iter())
            .filter_map(|(path, before)| Some((path, before, now.get(path)?)))
            .filter(|(_, before, after)| before != after)
            .collect();
        if !thread::panicking() {
            assert!(changed.is_empty(), "the host changed: {changed:?}");
        } else if !changed.is_empty() {
            eprintln!("settings of the host that changed: {changed:?}");
        }
    }
}

fn host_settings() -> BTreeMap<PathBuf, String> {
    const SET_BY_THE_KERNEL: [&str; 4] = [
        "ns_last_pid",
        "perf_event_max_sample_rate",
        "tainted",
        "tcp_fastopen_key",
    ];
    ["/proc/sys", "/sys/module/nf_conntrack/parameters"]
        .into_iter()
        .flat_map(WalkDir::new)
        .flatten()
        .map(|entry| entry.path().to_owned())
        .filter(|path| !SET_BY_THE_KERNEL.iter().any(|name| path.ends_with(name)))
        .filter(|path| fs::metadata(path).is_ok_and(|metadata| !metadata.permissions().readonly()))
        .filter_map(|path| Some((path.clone(), fs::read_to_string(path).ok()?)))
        .collect()
}
