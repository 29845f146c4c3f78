//! The settings of a Linux machine that are not about Kubernetes: users, CAs, proxy, time, kernel arguments,
//! disks and the provider.
//!
//! Users, the store of CAs and dnf's settings are in files of the base, which neither an overlay nor
//! an update can edit. So the steps write what is wanted below [`SITE`], and `nodebake-site` carries it
//! out on the node: at each boot, and in an update.

mod disks;
mod folder;
mod kernel_args;
mod provider;
mod proxy;
mod script;
mod services;
mod time;
mod trust;
mod users;

pub use disks::uuid;
use folder::SITE;
pub use script::site_settings;
pub use trust::certificates;

use super::Step;

pub const STEPS: &[&[Step]] = &[
    users::STEPS,
    trust::STEPS,
    proxy::STEPS,
    provider::STEPS,
    time::STEPS,
    kernel_args::STEPS,
    script::STEPS,
];

pub const LISTING_STEPS: &[&[Step]] = &[disks::STEPS];
