//! A node's time client, virtual IP, cgroup version and proxy variables, as derived from its
//! settings.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;
use nodebake_core::facts::asks_for_cgroup_v1;
use nodebake_core::platform::{InitSystem, OsFamily};

use super::Node;

/// The machine itself, and a cloud's metadata service.
const LOCAL: [&str; 4] = ["localhost", "127.0.0.0/8", "::1", "169.254.0.0/16"];

const NTPD_PACKAGES: [&str; 3] = ["ntp", "ntpsec", "openntpd"];

/// The private ranges, which stand in for the addresses of nodes that are not known yet.
pub fn private_ranges() -> impl Iterator<Item = IpNet> {
    let ranges = ["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "fc00::/7"];
    ranges.into_iter().filter_map(|range| range.parse().ok())
}

impl Node<'_> {
    /// Whether the node uses chrony rather than timesyncd. If the base has neither, chrony is the
    /// default in the Red Hat family and under sysvinit.
    pub fn uses_chrony(&self) -> bool {
        let has = |name| {
            self.base
                .known()
                .is_some_and(|facts| facts.has_program(name))
        };
        let defaults_to_chrony =
            self.os_family == OsFamily::Redhat || self.init_system == InitSystem::Sysvinit;
        (has("chronyd") && !self.removes_package("chrony"))
            || self.wants_package("chrony")
            || (defaults_to_chrony && !has("systemd-timesyncd"))
    }

    /// Whether the spec or the platform sets the time servers. The platform's time server is not
    /// applied if the base has ntpd.
    pub fn sets_time(&self) -> bool {
        self.spec.ntp.is_some()
            || (self
                .platform()
                .is_some_and(|platform| platform.time_server.is_some())
                && !self.keeps_ntpd())
    }

    /// Whether the base has ntpd, and the spec does not remove it.
    pub fn keeps_ntpd(&self) -> bool {
        let has_ntpd = self
            .base
            .known()
            .is_some_and(|facts| facts.has_program("ntpd"));
        has_ntpd && !NTPD_PACKAGES.iter().any(|name| self.removes_package(name))
    }

    /// Whether the node may announce the virtual IP. At run time, only one such node holds it.
    pub fn serves_vip(&self) -> bool {
        self.spec.is_control_plane() && self.cluster_settings().vip.is_some()
    }

    pub fn boots_with_cgroup_v1(&self) -> bool {
        let stated = asks_for_cgroup_v1(self.spec.kernel_args.iter().map(|arg| &**arg));
        stated.unwrap_or(
            self.base
                .known()
                .is_some_and(|facts| facts.equipment.boots_with_cgroup_v1),
        )
    }

    /// The items of `NO_PROXY`. Only control-plane nodes list the workers' addresses, so adding a
    /// worker does not change the other workers.
    fn no_proxy_items(&self) -> Vec<String> {
        let shared = self.cluster_settings();
        let nodes = &self.cluster.spec.nodes;
        let is_control_plane = self.spec.is_control_plane();
        let mut names = BTreeSet::from([
            ".svc".into(),
            format!(".{}", shared.dns_domain),
            self.name.into(),
        ]);
        names.extend(shared.endpoint.iter().map(|endpoint| endpoint.host.clone()));
        let of_platform = self
            .platform()
            .into_iter()
            .flat_map(|platform| platform.own_hosts);
        names.extend(of_platform.map(ToString::to_string));
        if is_control_plane && let Some(etcd) = &shared.etcd.external {
            names.extend(etcd.endpoints.iter().map(|endpoint| endpoint.host.clone()));
        }

        let subnets = shared.service_subnet.iter().chain(shared.pod_subnet.iter());
        let mut nets: Vec<_> = subnets.map(|subnet| subnet.0).collect();
        let mut addresses = self.addresses.clone();
        addresses.extend(shared.vip.iter().map(|vip| vip.address.0));
        addresses.extend(
            self.cluster
                .control_planes
                .iter()
                .map(|member| member.address),
        );
        if is_control_plane {
            for node in nodes.values() {
                addresses.extend(node.address.iter().map(|address| address.0));
            }
        }
        nets.extend(addresses.into_iter().map(<IpNet as From<IpAddr>>::from));
        let has_unknown_addresses = !self.cluster.has_static_bootstrap()
            || (is_control_plane && nodes.values().any(|node| node.is_generic()));
        if has_unknown_addresses {
            nets.extend(private_ranges());
        }
        let nets = IpNet::aggregate(&nets).into_iter().map(|net| {
            if net.prefix_len() == net.max_prefix_len() {
                net.addr().to_string()
            } else {
                net.to_string()
            }
        });
        let from_spec = self.spec.proxy.iter().flat_map(|proxy| &proxy.no_proxy);
        (LOCAL.map(String::from).into_iter().chain(nets).chain(names))
            .chain(from_spec.map(ToString::to_string))
            .collect()
    }

    /// The proxy's variables in both letter cases, as programs differ in which they read. There are
    /// none without a proxy.
    pub fn proxy_variables(&self) -> Vec<(String, String)> {
        let Some(proxy) = &self.spec.proxy else {
            return Vec::new();
        };
        let urls = proxy
            .urls()
            .map(|(scheme, url)| (format!("{scheme}_proxy"), url.to_owned()));
        let all = urls.chain([("no_proxy".into(), self.no_proxy_items().join(","))]);
        all.flat_map(|(name, value)| [(name.to_uppercase(), value.clone()), (name, value)])
            .collect()
    }
}
