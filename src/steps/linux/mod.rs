//! The steps of every Linux node.

mod balancer;
mod cni;
mod containerd;
mod identity;
mod init;
mod kube_proxy;
mod kubelet;
mod network;
pub(super) mod pki;
mod preload;
pub(super) mod runtime;
mod system;
mod unit;

pub(super) use unit::{enable_unit, install_unit};

use super::Step;
use crate::templates::{Embedded, embed};

pub const STEPS: &[&[Step]] = &[
    system::STEPS,
    identity::STEPS,
    network::STEPS,
    containerd::STEPS,
    runtime::STEPS,
    cni::STEPS,
    pki::STEPS,
    kubelet::STEPS,
    init::STEPS,
    kube_proxy::STEPS,
    balancer::STEPS,
];

pub const LISTING_STEPS: &[&[Step]] = &[preload::STEPS];

pub const TEMPLATES: &[Embedded] = embed!("templates":
    "Corefile",
    "bridge.conflist.template",
    "cri-docker.conf",
    "ifcfg",
    "interfaces",
    "kubelet.debian.init",
    "kubelet.env",
    "kubelet.redhat.init",
    "kubelet.service",
    "nginx.conf",
    "nodebake-apply",
    "nodebake-apply.service",
    "nodebake-host-keys.service",
    "nodebake-identify",
    "nodebake-images",
    "nodebake-images.service",
    "nodebake-prepare.init",
    "nodebake.network",
    "nodebake.nmconnection",
);
