//! Removes the state that a base has because it once ran as another node. The files of an earlier bake are
//! removed through that bake's record instead.

use anyhow::Result;

use crate::node::Node;
use crate::node::steps::gate::conditions;
use crate::node::steps::when::{LINUX, STATIC};
use crate::node::steps::{Builder, Context, Gate, Step};

conditions! {
    OTHER_MACHINE: "a base that is not this node's own disk", |node| !is_own_disk(node);
    NO_MEMBER: "no etcd, or a base that is not this node's own disk", |node| !node.runs_etcd() || !is_own_disk(node);
}

pub const STEPS: &[Step] = &[
    Step {
        name: "past-node",
        summary: "Removes another node's kubelet state, and its kubeadm keys, kubeconfigs and manifests",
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
];

/// The globs of the kubelet's state in `/var/lib/kubelet`. `config.json` and `seccomp` belong to the user, and
/// stay.
pub const KUBELET_STATE: [&str; 3] = [
    "{config.yaml,instance-config.yaml,kubeadm-flags.env}",
    "{pki,pods}",
    "*_state",
];

const ETCD_DATA: [&str; 2] = ["member*", "{snapshots,joining,restor*,awaiting-restore}"];

/// Whether the base is a disk of this same node, judging by its host name.
fn is_own_disk(node: &Node) -> bool {
    let name = node
        .base
        .known()
        .and_then(|facts| facts.host_name.as_deref());
    let is_own = |name: &str| name == node.name || node.name.split('.').next() == Some(name);
    node.cluster.has_static_bootstrap() && !node.spec.is_generic() && name.is_some_and(is_own)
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
    let dirs = std::collections::BTreeSet::from([
        "/var/lib/etcd",
        &cx.node.cluster_settings().etcd.data_dir,
    ]);
    dirs.iter().try_for_each(|dir| out.remove(dir, ETCD_DATA))
}
