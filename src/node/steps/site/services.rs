//! The services before which a setting must be in place.

use anyhow::Result;

use crate::node::Node;
use crate::node::steps::Context;
use crate::node::steps::linux::runtime;
use nodebake_core::platform::InitSystem;

pub(super) fn require_systemd(node: &Node, key: &str) -> Result<()> {
    match node.init_system {
        InitSystem::Systemd => Ok(()),
        InitSystem::Sysvinit => Err(node.fault(
            &[key],
            "this must be in place before the runtime starts, which needs systemd; use a base that has systemd, or remove this",
        )),
    }
}

/// The services of the runtime and the kubelet, without `.service`.
pub(super) fn services(cx: &Context) -> impl Iterator<Item = &'static str> {
    runtime::services(cx).iter().copied().chain(["kubelet"])
}
