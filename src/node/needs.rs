//! What a Linux node needs of its operating system. `bake` and `verify` both go by this table.

use nodebake_core::facts::Equipment;
use nodebake_core::plan::{MissingRequirement, Remedy};
use nodebake_core::platform::{OsFamily, Provider};

use super::{CONTAINERD_PACKAGES, Node};
use crate::node::provider::Platform;
use crate::release::{Span, Version};
use crate::spec::{ProxyMode, Runtime};

/// What a node does, as far as that decides what it needs.
#[derive(Clone, Copy)]
pub struct Duties<'a> {
    pub version: &'a Version,
    pub is_kubeadm: bool,
    pub is_generic: bool,
    pub runtime: Runtime,
    /// This is `None` without kube-proxy.
    pub proxy: Option<ProxyMode>,
    pub has_bridge: bool,
    pub is_control_plane: bool,
    pub has_data_disk: bool,
    pub allows_cgroup_v1: bool,
    pub provider: Option<Provider>,
    pub site: SiteSettings,
}

/// What the site's settings add. An image does not tell these without its spec.
#[derive(Clone, Copy, Default)]
pub struct SiteSettings {
    users: bool,
    ssh: bool,
    sudo: bool,
    cas: bool,
    chrony: bool,
    timesyncd: bool,
    vip: bool,
    disks: bool,
    bond: bool,
    vlan: bool,
}

impl SiteSettings {
    fn of(node: &Node) -> Self {
        let spec = node.spec;
        let mut users = node.spec.users.values();
        let links: Vec<_> = spec
            .network
            .iter()
            .flat_map(|network| network.links())
            .collect();
        Self {
            users: !spec.users.is_empty(),
            ssh: users
                .clone()
                .any(|user| !user.ssh_keys.is_empty() || user.ssh_password),
            sudo: users.any(|user| user.sudo),
            cas: !spec.trusted_cas.is_empty(),
            chrony: node.sets_time() && node.uses_chrony(),
            timesyncd: node.sets_time() && !node.uses_chrony(),
            vip: node.holds_vip(),
            disks: !spec.disks.is_empty(),
            bond: links.iter().any(|link| link.bond.is_some()),
            vlan: links.iter().any(|link| link.vlan.is_some()),
        }
    }
}

pub struct Need {
    pub thing: Thing,
    pub nodes: Nodes,
    pub span: Span,
    /// Whether the node surely cannot start, or a setting cannot work, without the thing.
    pub is_vital: bool,
    /// This text completes "without it, …".
    pub effect: &'static str,
    /// The packages that hold it in the Debian and Red Hat families, or else empty.
    pub packages: [&'static str; 2],
}

#[derive(Clone, Copy, PartialEq, derive_more::Display)]
pub enum Thing {
    #[display("{_0}")]
    Program(&'static str),
    #[display("the CNI plugins")]
    CniPlugins,
    #[display("the kernel modules {}", _0.join(" "))]
    Modules(&'static [&'static str]),
    #[display("a store of CAs")]
    CaStore,
    #[display("cgroup v2")]
    CgroupV2,
}

/// The nodes that have a need: in words for the manual, and as a test.
pub struct Nodes(
    #[cfg_attr(
        not(test),
        allow(dead_code, reason = "only the manual's table shows it")
    )]
    pub &'static str,
    fn(&Duties) -> bool,
);

impl Nodes {
    fn includes(&self, duties: &Duties) -> bool {
        let Self(_, test) = self;
        test(duties)
    }
}

const ALL: Nodes = Nodes("all", |_| true);
const KUBEADM: Nodes = Nodes("kubeadm", |duties| duties.is_kubeadm);
const KUBEADM_CLONES: Nodes = Nodes("kubeadm, generic", |duties| {
    duties.is_kubeadm && duties.is_generic
});
const STATIC_CLONES: Nodes = Nodes("static, generic", |duties| {
    !duties.is_kubeadm && duties.is_generic
});
const CONTAINERD: Nodes = Nodes("containerd", |duties| duties.runtime == Runtime::Containerd);
const CRIO: Nodes = Nodes("CRI-O", |duties| duties.runtime == Runtime::Crio);
const DOCKER: Nodes = Nodes("Docker", |duties| duties.runtime.is_docker());
const BRIDGE: Nodes = Nodes("`bridge`", |duties| duties.has_bridge);
const ROUTED: Nodes = Nodes("static, `bridge`", |duties| {
    duties.has_bridge && !duties.is_kubeadm
});
const ROUTED_WORKERS: Nodes = Nodes("static workers, `bridge`", |duties| {
    ROUTED.includes(duties) && !duties.is_control_plane
});
const DATA_DISK: Nodes = Nodes("`dataDisk`", |duties| duties.has_data_disk);
const IPTABLES: Nodes = Nodes("mode `iptables` or `ipvs`", |duties| {
    duties.proxy.is_some_and(|mode| mode != ProxyMode::Nftables)
});
const IPVS: Nodes = Nodes("mode `ipvs`", |duties| {
    duties.proxy == Some(ProxyMode::Ipvs)
});
const NFTABLES: Nodes = Nodes("mode `nftables`", |duties| {
    duties.proxy == Some(ProxyMode::Nftables)
});
const NO_CGROUP_V1: Nodes = Nodes("without `failCgroupV1: false`", |duties| {
    !duties.allows_cgroup_v1
});

const VIP: Nodes = Nodes("control plane, `vip`", |duties| duties.site.vip);

const NO_TIME: &str = "the clock is not set";
const NO_VIP: &str = "no node holds the address";
const NO_NETWORK: &str = "the node has no network";
const NO_POD: &str = "no pod starts";
const PREFLIGHT: &str = "kubeadm's preflight fails";
const NO_ROUTES: &str = "the pods of other nodes cannot be reached";
const NO_SERVICES: &str = "Services do not work";
const VITAL: bool = true;
const USEFUL: bool = false;
pub const PLUGINS_PACKAGE: &str = "containernetworking-plugins";
const PLUGINS: [&str; 2] = [PLUGINS_PACKAGE; 2];
/// The kernel's release is added to this package's name. In the Debian family, the kernel's own package
/// has the modules.
const MODULES: [&str; 2] = ["", "kernel-modules-extra"];

const fn need(
    thing: Thing,
    nodes: Nodes,
    span: Span,
    is_vital: bool,
    effect: &'static str,
    packages: [&'static str; 2],
) -> Need {
    Need {
        thing,
        nodes,
        span,
        is_vital,
        effect,
        packages,
    }
}

/// A program that a platform needs.
pub(super) const fn program(
    name: &'static str,
    effect: &'static str,
    packages: [&'static str; 2],
) -> Need {
    need(
        Thing::Program(name),
        ALL,
        Span::ALL,
        USEFUL,
        effect,
        packages,
    )
}

pub(super) const fn drivers(names: &'static [&'static str]) -> Need {
    let effect = "some of the platform's machines find no disk or network";
    need(
        Thing::Modules(names),
        ALL,
        Span::ALL,
        USEFUL,
        effect,
        MODULES,
    )
}

/// Of several rows for one thing, the first that applies counts. kube-proxy's image has its own programs.
#[rustfmt::skip]
pub const NEEDS: &[Need] = {
    use Thing::{CaStore, CgroupV2, CniPlugins, Modules, Program};
    const ANY: Span = Span::ALL;
    &[
        need(Program("containerd"), CONTAINERD, ANY, VITAL, NO_POD, ["containerd", ""]),
        need(Program("crio"), CRIO, ANY, VITAL, NO_POD, ["", ""]),
        need(Program("dockerd"), DOCKER, ANY, VITAL, NO_POD, ["docker.io", ""]),
        need(CniPlugins, BRIDGE, ANY, VITAL, NO_POD, PLUGINS),
        need(CniPlugins, CONTAINERD, ANY, USEFUL, "most network add-ons start no pod", PLUGINS),
        need(Program("iptables"), BRIDGE, ANY, VITAL, NO_POD, ["iptables"; 2]),
        need(Program("iptables"), KUBEADM, Span::before(33), VITAL, PREFLIGHT, ["iptables"; 2]),
        need(Program("iptables"), ALL, ANY, USEFUL, "host ports and most network add-ons fail", ["iptables"; 2]),
        need(Program("mount"), KUBEADM, ANY, VITAL, PREFLIGHT, ["mount", "util-linux"]),
        need(Program("mount"), ALL, ANY, USEFUL, "pods get no volumes", ["mount", "util-linux"]),
        need(Program("losetup"), KUBEADM, Span::since(33), VITAL, PREFLIGHT, ["mount", "util-linux"]),
        need(Program("losetup"), ALL, ANY, USEFUL, "pods get no block volumes", ["mount", "util-linux"]),
        need(Program("conntrack"), KUBEADM, Span::between(18, 32), VITAL, PREFLIGHT, ["conntrack", "conntrack-tools"]),
        need(Program("nsenter"), KUBEADM, Span::before(33), VITAL, PREFLIGHT, ["util-linux"; 2]),
        need(Program("ip"), KUBEADM, Span::before(33), VITAL, PREFLIGHT, ["iproute2", "iproute"]),
        need(Program("ip"), STATIC_CLONES, ANY, VITAL, "a clone cannot find its address", ["iproute2", "iproute"]),
        need(Program("socat"), DOCKER, ANY, USEFUL, "`kubectl port-forward` fails", ["socat"; 2]),
        need(Program("cloud-init"), KUBEADM_CLONES, ANY, USEFUL, "Cluster API cannot set up a clone", ["cloud-init"; 2]),
        need(Program("useradd"), Nodes("`users`", |duties| duties.site.users), ANY, VITAL, "no user is made", ["passwd", "shadow-utils"]),
        need(Program("sshd"), Nodes("`sshKeys`", |duties| duties.site.ssh), ANY, VITAL, "nobody can log in", ["openssh-server"; 2]),
        need(Program("sudo"), Nodes("`sudo`", |duties| duties.site.sudo), ANY, VITAL, "no user can become root", ["sudo"; 2]),
        need(CaStore, Nodes("`trustedCas`", |duties| duties.site.cas), ANY, VITAL, "the CAs are not trusted", ["ca-certificates"; 2]),
        need(Program("chronyd"), Nodes("`ntp`, by chrony", |duties| duties.site.chrony), ANY, VITAL, NO_TIME, ["chrony"; 2]),
        need(Program("systemd-timesyncd"), Nodes("`ntp`, by timesyncd", |duties| duties.site.timesyncd), ANY, VITAL, NO_TIME, ["systemd-timesyncd"; 2]),
        need(Program("keepalived"), VIP, ANY, VITAL, NO_VIP, ["keepalived"; 2]),
        need(Program("ip"), VIP, ANY, VITAL, NO_VIP, ["iproute2", "iproute"]),
        need(Program("ip"), ROUTED, ANY, USEFUL, NO_ROUTES, ["iproute2", "iproute"]),
        need(Program("curl"), ROUTED_WORKERS, ANY, USEFUL, NO_ROUTES, ["curl"; 2]),
        need(Program("mkfs.ext4"), Nodes("`disks`", |duties| duties.site.disks), ANY, VITAL, "a blank disk is not formatted", ["e2fsprogs"; 2]),
        need(Modules(&["bonding"]), Nodes("`bond`", |duties| duties.site.bond), ANY, VITAL, NO_NETWORK, MODULES),
        need(Modules(&["8021q"]), Nodes("`vlan`", |duties| duties.site.vlan), ANY, VITAL, NO_NETWORK, MODULES),
        need(Program("mkfs.ext4"), DATA_DISK, ANY, USEFUL, "a blank data disk is not formatted", ["e2fsprogs"; 2]),
        need(Modules(&["overlay", "veth", "br_netfilter", "nf_conntrack"]), ALL, ANY, USEFUL, "pods may not start or reach each other", MODULES),
        need(Modules(&["xt_comment", "xt_conntrack", "xt_mark", "xt_nat", "xt_statistic"]), IPTABLES, ANY, USEFUL, NO_SERVICES, MODULES),
        need(Modules(&["ip_vs", "ip_vs_rr", "ip_set"]), IPVS, ANY, USEFUL, NO_SERVICES, MODULES),
        need(Modules(&["nf_tables", "nft_nat", "nft_numgen"]), NFTABLES, ANY, USEFUL, NO_SERVICES, MODULES),
        need(CgroupV2, NO_CGROUP_V1, Span::since(35), VITAL, "the kubelet exits", ["", ""]),
    ]
};

/// Packages from other repositories that hold these things too.
const ALSO_IN: [(Thing, &[&str]); 4] = [
    (Thing::Program("containerd"), CONTAINERD_PACKAGES),
    (Thing::Program("crio"), &["cri-o"]),
    (
        Thing::Program("dockerd"),
        &["docker", "docker-ce", "docker-ee", "moby-engine"],
    ),
    (Thing::CniPlugins, &["kubernetes-cni"]),
];

impl<'a> Duties<'a> {
    pub fn of(node: &Node<'a>) -> Self {
        let spec = node.spec;
        let is_static = node.cluster.is_static();
        Self {
            version: node.version,
            is_kubeadm: !is_static,
            is_generic: spec.is_generic(),
            runtime: spec.runtime,
            proxy: spec.kube_proxy.enabled.then_some(spec.kube_proxy.mode),
            has_bridge: node.cluster.has_bridge(),
            is_control_plane: spec.is_control_plane(),
            has_data_disk: node.runs_etcd() && spec.data_disk.is_some(),
            // A static node's own configuration follows its base.
            allows_cgroup_v1: is_static || node.kubelet_has_off("fail-cgroupv1", "failCgroupV1"),
            provider: spec.provider,
            site: SiteSettings::of(node),
        }
    }

    /// The rows for the programs that only the site's settings call for.
    pub fn site_programs(&self) -> impl Iterator<Item = &'static Need> {
        let plain = Self {
            site: SiteSettings::default(),
            ..*self
        };
        let is_added =
            move |need: &&Need| need.nodes.includes(self) && !need.nodes.includes(&plain);
        NEEDS
            .iter()
            .filter(is_added)
            .filter(|need| matches!(need.thing, Thing::Program(_)))
    }

    /// What is not in `equipment`, nor in a package that `will_come`.
    pub fn lacks(
        &self,
        equipment: &Equipment,
        family: OsFamily,
        will_come: impl Fn(&str) -> bool,
    ) -> Vec<MissingRequirement> {
        let mut lacks = Vec::<MissingRequirement>::new();
        let mut seen = Vec::new();
        let of_platform = self
            .provider
            .iter()
            .flat_map(|provider| Platform::of(*provider).needs);
        for need in (NEEDS.iter().chain(of_platform))
            .filter(|need| need.nodes.includes(self) && need.span.contains(self.version))
        {
            let also = ALSO_IN
                .iter()
                .filter(|(thing, _)| *thing == need.thing)
                .flat_map(|(_, packages)| *packages);
            let comes = need
                .packages
                .iter()
                .chain(also)
                .any(|package| !package.is_empty() && will_come(package));
            if !comes && !seen.contains(&need.thing) {
                let lack = need.lack(equipment, family);
                lacks.extend(lack.filter(|new| lacks.iter().all(|known| known.what != new.what)));
            }
            seen.push(need.thing);
        }
        lacks
    }
}

impl Need {
    pub fn lack(&self, equipment: &Equipment, family: OsFamily) -> Option<MissingRequirement> {
        let package = match family {
            OsFamily::Debian => self.packages[0],
            OsFamily::Redhat => self.packages[1],
            OsFamily::Other => "",
        };
        let or = |advice| match package {
            "" => Remedy::Advice(advice),
            name => Remedy::Package(name.into()),
        };
        let (what, remedy) = match (self.thing, &equipment.kernel) {
            (Thing::Program(name), _) if equipment.has(name) => return None,
            (Thing::CniPlugins, _) if equipment.cni_bin_dir.is_some() => return None,
            (Thing::CaStore, _) if has_ca_store(equipment) => return None,
            (Thing::CaStore, _) => (
                self.thing.to_string(),
                or("install the distribution's ca-certificates"),
            ),
            (Thing::CgroupV2, _) if !equipment.boots_with_cgroup_v1 => return None,
            (Thing::Program("containerd") | Thing::CniPlugins, _) => {
                (self.thing.to_string(), or("set containerd.install"))
            }
            (Thing::Program(name), _) => (
                name.into(),
                or("name its package and repository in osPackages"),
            ),
            (Thing::CgroupV2, _) => (
                self.thing.to_string(),
                or("add systemd.unified_cgroup_hierarchy=1 to kernelArgs, or use a newer base"),
            ),
            (Thing::Modules(_), None) => (
                "kernel modules".into(),
                Remedy::Advice(
                    "unless the kernel comes from elsewhere, install linux-image-ARCH, linux-generic or kernel",
                ),
            ),
            (Thing::Modules(names), Some(kernel)) => {
                let missing: Vec<_> = names
                    .iter()
                    .copied()
                    .filter(|name| !kernel.modules.contains(*name))
                    .collect();
                let remedy = match or(
                    "install a kernel that has them, such as linux-image-ARCH or linux-generic",
                ) {
                    Remedy::Package(name) => Remedy::Package(format!("{name}-{}", kernel.release)),
                    advice => advice,
                };
                missing.first()?;
                (format!("the kernel modules {}", missing.join(" ")), remedy)
            }
        };
        Some(MissingRequirement {
            what,
            effect: self.effect,
            remedy,
            is_vital: self.is_vital,
        })
    }
}

fn has_ca_store(equipment: &Equipment) -> bool {
    equipment.has("update-ca-certificates") || equipment.has("update-ca-trust")
}
