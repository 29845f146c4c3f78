//! What steps need to know about a base image.

mod base;
pub mod distributions;
pub mod earlier;
mod equipment;
pub mod firewall;
pub mod go_programs;
pub mod linux;
pub mod modules_package;
pub mod os_release;
pub mod packages;
mod paths;
pub mod selinux;
#[cfg(test)]
mod tests;
pub mod unit_names;
pub mod units;

pub use base::{BaseFacts, Facts};
pub use equipment::{Equipment, PROGRAM_DIRS, asks_for_cgroup_v1};
pub use paths::{
    CHRONY_CONFIGS, CONTAINERD_CONFIG, CONTAINERD_DROP_INS, INTERFACES, JOURNALS, NETWORK_SCRIPTS,
    RESOLVER, SYSCTL_FILE, WINDOWS_CONTAINERD_CONFIG, WINDOWS_CONTAINERD_CONFIG_OF_BASE,
};
pub use units::UNIT_DIRS;
