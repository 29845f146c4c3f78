//! The steps of a control-plane node.

mod addons;
mod api_server;
mod components;
mod controller_manager;
mod coredns;
mod data_disk;
mod encryption;
mod etcd;
mod etcd_keeper;
mod first_boot;
mod policies;
mod rbac;
mod scheduler;
mod vip;

use components::{ON_CONTROL_PLANE, client, common_args};
pub use encryption::CIPHERS_ANNOTATION;
pub(super) use policies::Policies;
use rbac::binding;

use super::Step;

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
