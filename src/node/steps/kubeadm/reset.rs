//! Takes out what a base holds from having been a node, whether kubeadm's or a static one.

use anyhow::Result;

use crate::node::steps::base::KUBELET_STATE;
use crate::node::steps::when::{KUBEADM, LINUX};
use crate::node::steps::{Builder, Context, Gate, Step};

pub const STEPS: &[Step] = &[Step {
    name: "kubeadm-reset",
    summary: "Removes the base's PKI, kubeconfigs, manifests and kubelet state",
    tags: &["kubeadm", "pki"],
    gate: Gate::when(&[LINUX, KUBEADM]),
    run: reset,
}];

/// The files are listed by name, because a cloud provider's settings and an audit policy are in that folder too.
const IN_ETC_KUBERNETES: [&str; 7] = [
    "{admin,super-admin,controller-manager,scheduler,kubelet,bootstrap-kubelet}.conf",
    "{pki,tmp}",
    "manifests/*",
    "kubelet.conf.d/10-nodebake.conf",
    "{ssl,first-boot,etcd-stand-in,kubelet.env}",
    "*-kubeconfig.yaml",
    "{kubelet,kube-proxy,kube-scheduler}-config.yaml",
];

fn reset(cx: &Context, out: &mut Builder) -> Result<()> {
    out.remove("/etc/kubernetes", IN_ETC_KUBERNETES)?;
    out.remove("/var/lib/kubelet", KUBELET_STATE)?;
    out.remove("/root", [".kube"])?;
    out.remove("/home", ["*/.kube"])?;
    out.remove(&cx.node.layout.data, ["applied"])?;
    out.remove(
        "/etc/systemd/system",
        [
            "nodebake-{apply,disk,etcd,expiry}.service",
            "multi-user.target.wants/nodebake-{apply,disk,etcd,expiry}.service",
        ],
    )
}
