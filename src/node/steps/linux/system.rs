//! The account, directories, kernel settings and swap.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use nodebake_core::facts::{JOURNALS, SYSCTL_FILE};
use nodebake_core::plan::Effect;
use nodebake_core::plan::Lines;
use nodebake_core::plan::OnChange;
use nodebake_core::plan::{Account, Action, Edit};
use nodebake_core::platform::{InitSystem, OsFamily};
use nodebake_core::values::only;

use crate::node::Node;
use crate::node::steps::gate::conditions;
use crate::node::steps::kubernetes::joined;
use crate::node::steps::when::{LINUX, STATIC, SYSTEMD};
use crate::node::steps::{Builder, Context, Gate, Step};
use crate::spec::{Leftover, ProxyMode};

pub const MODULES_FILE: &str = "/etc/modules-load.d/nodebake.conf";
const RESERVED_PORTS: &str = "net.ipv4.ip_local_reserved_ports";

/// All containers that run as one user share these limits, and a busy node exceeds the kernel's defaults.
const INOTIFY_LIMITS: [(&str, &str); 2] = [
    ("fs.inotify.max_user_instances", "8192"),
    ("fs.inotify.max_user_watches", "524288"),
];

conditions! {
    NO_SWAP: "no `failSwapOn: false`", |node| !node.keeps_swap();
}

pub const STEPS: &[Step] = &[
    Step {
        name: "account",
        summary: "The `kube` user and group",
        tags: &["system"],
        gate: Gate::when(&[LINUX, STATIC]),
        run: account,
    },
    Step {
        name: "directories",
        summary: "The manifest directory, cleared of backups that the kubelet would run",
        tags: &["system", "kubelet"],
        gate: Gate::when(&[LINUX]),
        run: directories,
    },
    Step {
        name: "journal",
        summary: "A journal on disk, of at most 256 MiB, for `inspect` to read. The base's journal is removed",
        tags: &["system"],
        gate: Gate::when(&[LINUX, SYSTEMD]),
        run: journal,
    },
    Step {
        name: "kernel-modules",
        summary: "Modules for the runtime, bridges and kube-proxy's mode",
        tags: &["system", "kernel"],
        gate: Gate::when(&[LINUX]),
        run: modules,
    },
    Step {
        name: "sysctls",
        summary: "Forwarding, the kubelet's kernel settings, higher inotify limits, and the NodePorts as reserved ports",
        tags: &["system", "kernel"],
        gate: Gate::when(&[LINUX]),
        run: sysctls,
    },
    Step {
        name: "swap",
        summary: "Turns swap off",
        tags: &["system"],
        gate: Gate::when(&[LINUX, NO_SWAP]),
        run: swap,
    },
];

fn account(cx: &Context, out: &mut Builder) -> Result<()> {
    let out = &mut out.on_change(Effect::NewImage);
    let user = &cx.node.spec.user;
    if user.uid == 0 || user.gid == 0 {
        return Err(cx.node.fault(&["user"], "0 is root's ID; choose another"));
    }
    out.add(Action::Account(system_account(
        cx.node, "kube", user.uid, user.gid,
    )));
    Ok(())
}

pub fn system_account(node: &Node, name: &str, uid: u32, gid: u32) -> Account {
    let shell = match node.os_family {
        OsFamily::Debian => "/usr/sbin/nologin",
        OsFamily::Redhat | OsFamily::Other => "/sbin/nologin",
    };
    Account {
        name: name.into(),
        uid,
        gid,
        home: "/".into(),
        shell: shell.into(),
    }
}

fn directories(cx: &Context, out: &mut Builder) -> Result<()> {
    let manifests = &cx.node.layout.manifests;
    out.on_change_below(manifests, Effect::ReadManifest);
    out.on_change(OnChange::NOTHING)
        .directory(manifests, 0o755)?;
    out.remove(
        manifests,
        [
            "*[-._]{bak,backup,old,orig,save,tmp}*",
            "*~",
            "*.rpm{new,save,orig}",
            "*.dpkg-*",
        ],
    )
}

fn modules(cx: &Context, out: &mut Builder) -> Result<()> {
    let out = &mut out.on_change(Effect::LoadKernelSettings);
    let spec = cx.node.spec;
    let for_proxy: &[_] = match spec.kube_proxy.mode {
        _ if !spec.kube_proxy.enabled => &[],
        ProxyMode::Iptables => &["nf_conntrack"],
        ProxyMode::Ipvs => &["nf_conntrack", "ip_vs", "ip_vs_rr", "ip_vs_wrr", "ip_vs_sh"],
        ProxyMode::Nftables => &["nf_conntrack", "nf_tables"],
    };
    let own = spec.kernel.modules.iter().map(|module| &**module);
    let needed = ["overlay", "br_netfilter"].iter().chain(for_proxy).copied();
    let lines = needed.chain(own).map(|module| format!("{module}\n"));
    out.file(MODULES_FILE, 0o644, lines.collect::<String>())
}

/// Forwarding makes the kernel ignore router advertisements, so it is on only where it may be needed.
pub fn forwards_ipv6(node: &Node) -> bool {
    node.cluster.has_ipv6() || !node.cluster.has_static_bootstrap()
}

fn sysctls(cx: &Context, out: &mut Builder) -> Result<()> {
    let out = &mut out.on_change(Effect::LoadKernelSettings);
    let node = cx.node;
    let mut values = BTreeMap::from([
        ("net.bridge.bridge-nf-call-arptables", "1"),
        ("net.bridge.bridge-nf-call-ip6tables", "1"),
        ("net.bridge.bridge-nf-call-iptables", "1"),
        ("net.ipv4.ip_forward", "1"),
        // The kubelet would set these itself, and with protectKernelDefaults insists on finding them.
        ("kernel.keys.root_maxbytes", "25000000"),
        ("kernel.keys.root_maxkeys", "1000000"),
        ("kernel.panic", "10"),
        ("kernel.panic_on_oops", "1"),
        ("vm.overcommit_memory", "1"),
        ("vm.panic_on_oom", "0"),
    ]);
    for (key, least) in INOTIFY_LIMITS {
        let number = |text: &str| text.parse::<u64>().ok();
        let of_base = node.base.known().and_then(|facts| facts.sysctls.get(key));
        if of_base.is_none_or(|of_base| number(of_base) < number(least)) {
            values.insert(key, least);
        }
    }
    if forwards_ipv6(node) {
        values.extend([
            ("net.ipv6.conf.all.forwarding", "1"),
            ("net.ipv6.conf.all.disable_ipv6", "0"),
        ]);
    }
    let reserved = reserved_ports(cx);
    values.insert(RESERVED_PORTS, &reserved);
    for (key, value) in &node.spec.kernel.sysctls.0 {
        match value {
            _ if !only(key, "_-./*") => {
                return Err(node.fault(
                    &["kernel", "sysctls", key],
                    "this is not a sysctl's name, such as vm.max_map_count",
                ));
            }
            Some(_) if key == RESERVED_PORTS => {}
            Some(value) => {
                values.insert(key, value);
            }
            None => {
                values.remove(key.as_str());
            }
        }
    }
    let lines = values
        .iter()
        .map(|(key, value)| format!("{key} = {value}\n"));
    out.file(SYSCTL_FILE, 0o644, lines.collect::<String>())
}

/// Returns the ports to reserve. The kernel keeps only the last value written, so the base's ports and the
/// user's are merged with the NodePorts.
fn reserved_ports(cx: &Context) -> String {
    let node = cx.node;
    let own = node.spec.kernel.sysctls.0.get(RESERVED_PORTS);
    let own = own.and_then(Option::as_deref).unwrap_or_default();
    let of_base = node
        .base
        .known()
        .and_then(|facts| facts.sysctls.get(RESERVED_PORTS).cloned());
    let all = format!(
        "{},{own},{}",
        of_base.unwrap_or_default(),
        node.cluster_settings().node_port_range
    );
    joined(BTreeSet::from_iter(
        all.split(',')
            .map(str::trim)
            .filter(|ports| !ports.is_empty()),
    ))
}

fn swap(cx: &Context, out: &mut Builder) -> Result<()> {
    // The mask also stops swap that systemd finds by itself, and works in an overlay.
    if cx.node.init_system == InitSystem::Systemd {
        out.on_change(Effect::Reboot)
            .link("/etc/systemd/system/swap.target", "/dev/null")?;
    }
    out.on_change(Effect::NewImage)
        .edit("/etc/fstab", Edit::DisableSwap)
}

fn journal(cx: &Context, out: &mut Builder) -> Result<()> {
    let out = &mut out.on_change(Effect::restart_service("systemd-journald"));
    // journald would never remove the journal of another machine ID.
    if cx.node.spec.sysprep.keep.contains(&Leftover::Logs) {
        out.on_change(Effect::NewImage)
            .setting("the base's journal", Lines::of(["kept"]));
    } else {
        out.remove(JOURNALS, ["*"])?;
    }
    let settings = "[Journal]\nStorage=persistent\nSystemMaxUse=256M\n";
    out.file(
        "/etc/systemd/journald.conf.d/10-nodebake.conf",
        0o644,
        settings,
    )
}
