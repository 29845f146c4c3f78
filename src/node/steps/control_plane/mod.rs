//! The steps of a control-plane node.

mod addons;
mod api_server;
mod controller_manager;
mod coredns;
mod data_disk;
mod encryption;
mod etcd;
mod etcd_keeper;
mod first_boot;
mod policies;
mod scheduler;
mod vip;

use anyhow::Result;
use serde_json::{Value, json};

pub use encryption::CIPHERS_ANNOTATION;
pub(super) use policies::Policies;

use super::gate::Condition;
use super::kubernetes::{Args, feature_gates};
use super::linux::pki::write_client;
use super::when::{CONTROL_PLANE, STATIC};
use super::{Context, Entries, Step};
use crate::release::Component;

pub const STEPS: &[&[Step]] = &[
    data_disk::STEPS,
    etcd::STEPS,
    api_server::STEPS,
    controller_manager::STEPS,
    scheduler::STEPS,
    first_boot::STEPS,
    addons::STEPS,
    vip::STEPS,
];

const ON_CONTROL_PLANE: &[Condition] = &[STATIC, CONTROL_PLANE];

fn common_args(cx: &Context, component: Component) -> Args {
    let mut args = Args::default();
    args.set("v", 2)
        .set("profiling", false)
        .set_feature_gates(&feature_gates(cx, component, []));
    args
}

/// What the scheduler and the controller manager both need, as clients of the local API server:
/// their flags, and the files that they read. The kubeconfig comes first.
fn client(cx: &Context, out: &mut Entries, component: Component) -> Result<(Args, [String; 4])> {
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

/// Binds a ClusterRole to a user or a group.
fn binding(name: &str, role: &str, subject: Value) -> Value {
    json!({
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "ClusterRoleBinding",
        "metadata": {"name": format!("nodebake:{name}")},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role},
        "subjects": [subject],
    })
}
