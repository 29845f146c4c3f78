//! The table of needs, and how its rows are written.

use nodebake_core::platform::Arch;

use super::Duties;
use crate::release::Span;
use crate::spec::{ProxyMode, Runtime};

pub struct Need {
    pub thing: Thing,
    pub nodes: NeededBy,
    pub span: Span,
    /// The one architecture that has this need, if the other has not.
    arch: Option<Arch>,
    /// Whether the node surely cannot start, or a setting cannot work, without the thing.
    pub is_vital: bool,
    /// Whether only a platform asks for it, so that a bake may go on if no repository has it.
    pub is_optional: bool,
    /// This text completes "without it, …".
    pub effect: &'static str,
    /// The packages that hold it in the Debian and Red Hat families, or else empty. A
    /// distribution's own row may name another, and names those for modules and firmware.
    pub packages: [&'static str; 2],
}

impl Need {
    pub fn is_for(&self, arch: Option<Arch>) -> bool {
        self.arch.zip(arch).is_none_or(|(own, other)| own == other)
    }
}

#[derive(Clone, Copy, PartialEq, derive_more::Display)]
pub enum Thing {
    #[display("{_0}")]
    Program(&'static str),
    #[display("the CNI plugins")]
    CniPlugins,
    #[display("the kernel modules {}", _0.join(" "))]
    Modules(&'static [&'static str]),
    #[display("firmware")]
    Firmware,
    #[display("a store of CAs")]
    CaStore,
    #[display("cgroup v2")]
    CgroupV2,
}

/// The nodes that have a need: in words for the manual, and as a test.
pub struct NeededBy {
    #[cfg_attr(
        not(test),
        allow(dead_code, reason = "only the manual's table shows it")
    )]
    pub description: &'static str,
    test: fn(&Duties) -> bool,
}

impl NeededBy {
    const fn new(description: &'static str, test: fn(&Duties) -> bool) -> Self {
        Self { description, test }
    }

    pub(super) fn includes(&self, duties: &Duties) -> bool {
        (self.test)(duties)
    }
}

const ALL: NeededBy = NeededBy::new("all", |_| true);
const KUBEADM: NeededBy = NeededBy::new("kubeadm", |duties| duties.is_kubeadm);
const KUBEADM_CLONES: NeededBy = NeededBy::new("kubeadm, generic", |duties| {
    duties.is_kubeadm && duties.is_generic
});
const STATIC_CLONES: NeededBy = NeededBy::new("static, generic", |duties| {
    !duties.is_kubeadm && duties.is_generic
});
const CONTAINERD: NeededBy =
    NeededBy::new("containerd", |duties| duties.runtime == Runtime::Containerd);
const CRIO: NeededBy = NeededBy::new("CRI-O", |duties| duties.runtime == Runtime::Crio);
const DOCKER: NeededBy = NeededBy::new("Docker", |duties| duties.runtime.is_docker());
const BRIDGE: NeededBy = NeededBy::new("`bridge`", |duties| duties.has_bridge);
const ROUTED: NeededBy = NeededBy::new("static, `bridge`", |duties| {
    duties.has_bridge && !duties.is_kubeadm
});
const ROUTED_WORKERS: NeededBy = NeededBy::new("static workers, `bridge`", |duties| {
    ROUTED.includes(duties) && !duties.is_control_plane
});
const DATA_DISK: NeededBy = NeededBy::new("`dataDisk`", |duties| duties.has_data_disk);
const IPTABLES: NeededBy = NeededBy::new("mode `iptables` or `ipvs`", |duties| {
    duties.proxy.is_some_and(|mode| mode != ProxyMode::Nftables)
});
const IPVS: NeededBy = NeededBy::new("mode `ipvs`", |duties| {
    duties.proxy == Some(ProxyMode::Ipvs)
});
const NFTABLES: NeededBy = NeededBy::new("mode `nftables`", |duties| {
    duties.proxy == Some(ProxyMode::Nftables)
});
const NO_CGROUP_V1: NeededBy = NeededBy::new("without `failCgroupV1: false`", |duties| {
    !duties.allows_cgroup_v1
});

const VIP: NeededBy = NeededBy::new("control plane, `vip`", |duties| duties.site.vip);

const NO_TIME: &str = "the clock is not set";
const NO_VIP: &str = "no node holds the address";
const NO_NETWORK: &str = "the node has no network";
const NO_POD: &str = "no pod starts";
const PREFLIGHT: &str = "kubeadm's preflight fails";
const NO_ROUTES: &str = "the pods of other nodes cannot be reached";
const NO_SERVICES: &str = "Services do not work";
const VITAL: bool = true;
const USEFUL: bool = false;
pub const CONTAINERD_PACKAGES: &[&str] = &["containerd", "containerd.io", "moby-containerd"];
pub const PLUGINS_PACKAGE: &str = "containernetworking-plugins";
const PLUGINS: [&str; 2] = [PLUGINS_PACKAGE; 2];
/// The package differs within a family, so only the distribution's row names it.
const BY_ROW: [&str; 2] = ["", ""];

const fn need(
    thing: Thing,
    nodes: NeededBy,
    span: Span,
    is_vital: bool,
    effect: &'static str,
    packages: [&'static str; 2],
) -> Need {
    Need {
        thing,
        nodes,
        span,
        arch: None,
        is_vital,
        is_optional: false,
        effect,
        packages,
    }
}

const fn of_platform(thing: Thing, effect: &'static str, packages: [&'static str; 2]) -> Need {
    Need {
        thing,
        nodes: ALL,
        span: Span::ALL,
        arch: None,
        is_vital: USEFUL,
        is_optional: true,
        effect,
        packages,
    }
}

/// A program that a platform needs.
pub const fn program(
    name: &'static str,
    effect: &'static str,
    packages: [&'static str; 2],
) -> Need {
    of_platform(Thing::Program(name), effect, packages)
}

pub const fn drivers(names: &'static [&'static str]) -> Need {
    let effect = "some of the platform's machines find no disk or network";
    of_platform(Thing::Modules(names), effect, BY_ROW)
}

/// Drivers for devices that only the platform's amd64 machines have.
pub const fn amd64_drivers(names: &'static [&'static str]) -> Need {
    Need {
        arch: Some(Arch::Amd64),
        ..drivers(names)
    }
}

pub const FIRMWARE: Need = of_platform(Thing::Firmware, "some network cards do not start", BY_ROW);

/// Everything that a node may need. Of several rows for one thing, the first that applies counts.
/// kube-proxy's programs are not listed, as its image has them.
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
        need(Program("useradd"), NeededBy::new("`users`", |duties| duties.site.users), ANY, VITAL, "no user is made", ["passwd", "shadow-utils"]),
        need(Program("sshd"), NeededBy::new("`sshKeys`", |duties| duties.site.ssh), ANY, VITAL, "nobody can log in", ["openssh-server"; 2]),
        need(Program("sudo"), NeededBy::new("`sudo`", |duties| duties.site.sudo), ANY, VITAL, "no user can become root", ["sudo"; 2]),
        need(CaStore, NeededBy::new("`trustedCas`", |duties| duties.site.cas), ANY, VITAL, "the CAs are not trusted", ["ca-certificates"; 2]),
        need(Program("chronyd"), NeededBy::new("`ntp`, by chrony", |duties| duties.site.chrony), ANY, VITAL, NO_TIME, ["chrony"; 2]),
        need(Program("systemd-timesyncd"), NeededBy::new("`ntp`, by timesyncd", |duties| duties.site.timesyncd), ANY, VITAL, NO_TIME, ["systemd-timesyncd"; 2]),
        need(Program("keepalived"), VIP, ANY, VITAL, NO_VIP, ["keepalived"; 2]),
        need(Program("ip"), VIP, ANY, VITAL, NO_VIP, ["iproute2", "iproute"]),
        need(Program("ip"), ROUTED, ANY, USEFUL, NO_ROUTES, ["iproute2", "iproute"]),
        need(Program("curl"), ROUTED_WORKERS, ANY, USEFUL, NO_ROUTES, ["curl"; 2]),
        need(Program("mkfs.ext4"), NeededBy::new("`disks`", |duties| duties.site.disks), ANY, VITAL, "a blank disk is not formatted", ["e2fsprogs"; 2]),
        need(Modules(&["bonding"]), NeededBy::new("`bond`", |duties| duties.site.bond), ANY, VITAL, NO_NETWORK, BY_ROW),
        need(Modules(&["8021q"]), NeededBy::new("`vlan`", |duties| duties.site.vlan), ANY, VITAL, NO_NETWORK, BY_ROW),
        need(Program("mkfs.ext4"), DATA_DISK, ANY, USEFUL, "a blank data disk is not formatted", ["e2fsprogs"; 2]),
        need(Modules(&["overlay", "veth", "br_netfilter", "nf_conntrack"]), ALL, ANY, USEFUL, "pods may not start or reach each other", BY_ROW),
        need(Modules(&["xt_comment", "xt_conntrack", "xt_mark", "xt_nat", "xt_statistic"]), IPTABLES, ANY, USEFUL, NO_SERVICES, BY_ROW),
        need(Modules(&["ip_vs", "ip_vs_rr", "ip_set"]), IPVS, ANY, USEFUL, NO_SERVICES, BY_ROW),
        need(Modules(&["nf_tables", "nft_nat", "nft_numgen"]), NFTABLES, ANY, USEFUL, NO_SERVICES, BY_ROW),
        need(CgroupV2, NO_CGROUP_V1, Span::since(35), VITAL, "the kubelet exits", ["", ""]),
    ]
};

/// Packages from other repositories that hold these things too.
pub(super) const ALSO_IN: [(Thing, &[&str]); 4] = [
    (Thing::Program("containerd"), CONTAINERD_PACKAGES),
    (Thing::Program("crio"), &["cri-o"]),
    (
        Thing::Program("dockerd"),
        &["docker", "docker-ce", "docker-ee", "moby-engine"],
    ),
    (Thing::CniPlugins, &["kubernetes-cni"]),
];
