//! Removes what a base holds from having been another node. The files of an earlier bake are
//! removed by its record instead.

use anyhow::Result;

use crate::node::Node;
use crate::node::steps::gate::conditions;
use crate::node::steps::when::{LINUX, STATIC};
use crate::node::steps::{Builder, Context, Gate, Step};

conditions! {
    OTHER_MACHINE: "a base that is not this node's own disk", |node| !is_own_disk(node);
    NO_MEMBER: "no etcd, or such a base", |node| !node.runs_etcd() || !is_own_disk(node);
    NO_RECORD: "a base that release 0.1.0 baked", |node| node.base.known().is_some_and(|facts| facts.is_baked_without_record);
}

pub const STEPS: &[Step] = &[
    Step {
        name: "past-node",
        summary: "Removes another node's kubelet state, and what kubeadm gave it",
        tags: &["sysprep", "pki"],
        gate: Gate::when(&[LINUX, STATIC, OTHER_MACHINE]),
        run: node_state,
    },
    Step {
        name: "past-etcd",
        summary: "Removes etcd's database and snapshots, which hold every Secret of a cluster",
        tags: &["sysprep", "pki"],
        gate: Gate::when(&[LINUX, NO_MEMBER]),
        run: etcd_data,
    },
    Step {
        name: "past-bake",
        summary: "Removes what release 0.1.0 may have written, as it kept no record",
        tags: &["sysprep"],
        gate: Gate::when(&[LINUX, NO_RECORD]),
        run: unrecorded,
    },
];

/// `config.json` and `seccomp` are the user's own.
pub const KUBELET_STATE: [&str; 3] = [
    "{config.yaml,instance-config.yaml,kubeadm-flags.env}",
    "{pki,pods}",
    "*_state",
];

const ETCD_DATA: [&str; 2] = ["member*", "{snapshots,joining,restor*,awaiting-restore}"];

fn is_own_disk(node: &Node) -> bool {
    let name = node
        .base
        .known()
        .and_then(|facts| facts.host_name.as_deref());
    let is_own = |name: &str| name == node.name || node.name.split('.').next() == Some(name);
    node.cluster.is_static() && !node.spec.is_generic() && name.is_some_and(is_own)
}

fn node_state(cx: &Context, out: &mut Builder) -> Result<()> {
    let of_kubeadm = [
        "{admin,super-admin,controller-manager,scheduler,kubelet,bootstrap-kubelet}.conf",
        "pki/{ca,sa,apiserver,apiserver-*-client,front-proxy-*}.key",
        "pki/etcd/*.key",
        "manifests/{etcd,kube-apiserver,kube-controller-manager,kube-scheduler}.yaml",
    ];
    out.remove("/etc/kubernetes", of_kubeadm)?;
    out.remove("/var/lib/kubelet", KUBELET_STATE)?;
    out.remove(
        &cx.node.layout.data,
        ["applied*", "update*", "images/*.imported"],
    )
}

fn etcd_data(cx: &Context, out: &mut Builder) -> Result<()> {
    let dirs = std::collections::BTreeSet::from(["/var/lib/etcd", &cx.node.shared().etcd.data_dir]);
    dirs.iter().try_for_each(|dir| out.remove(dir, ETCD_DATA))
}

/// Programs and image archives are left to the steps that place them.
fn unrecorded(cx: &Context, out: &mut Builder) -> Result<()> {
    let layout = &cx.node.layout;
    out.remove(
        &layout.config,
        [
            "*-kubeconfig.yaml",
            "kube-{proxy,scheduler}-config.yaml",
            "first-boot/*",
        ],
    )?;
    out.remove(
        &layout.manifests,
        ["kube-proxy.manifest", "nginx-proxy.yml"],
    )?;
    out.remove("/etc/systemd/network", ["05-nodebake.network"])?;
    out.remove(
        "/etc/NetworkManager/system-connections",
        ["nodebake.nmconnection"],
    )?;
    out.remove("/etc/cloud/cloud.cfg.d", ["99-nodebake-network.cfg"])
}
