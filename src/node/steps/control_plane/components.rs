//! What the steps of the control plane's components share: their conditions and their first flags.

use anyhow::Result;

use crate::node::steps::gate::Condition;
use crate::node::steps::kubernetes::{Args, feature_gates};
use crate::node::steps::linux::pki::write_client;
use crate::node::steps::when::{CONTROL_PLANE, STATIC};
use crate::node::steps::{Context, Entries};
use crate::release::Component;

pub(super) const ON_CONTROL_PLANE: &[Condition] = &[STATIC, CONTROL_PLANE];

pub(super) fn common_args(cx: &Context, component: Component) -> Args {
    let mut args = Args::default();
    args.set("v", 2)
        .set("profiling", false)
        .set_feature_gates(&feature_gates(cx, component, []));
    args
}

/// Writes the credentials of the scheduler or the controller manager, which are clients of the local API
/// server. Returns the component's flags and the files that it reads, with the kubeconfig first.
pub(super) fn client(
    cx: &Context,
    out: &mut Entries,
    component: Component,
) -> Result<(Args, [String; 4])> {
    let name = &component.to_string();
    let kubeconfig = cx
        .node
        .layout
        .config_file(&format!("{name}-kubeconfig.yaml"));
    let mut args = common_args(cx, component);
    args.set("bind-address", "127.0.0.1")
        .set("authentication-kubeconfig", &kubeconfig)
        .set("authorization-kubeconfig", &kubeconfig);
    Ok((args, write_client(cx, out, name, &kubeconfig)?))
}
