//! containerd's configuration.

use anyhow::Result;
use serde_json::json;

use super::cni::BRIDGE_TEMPLATE;
use super::runtime::{check_installed, require_same, to_toml};
use crate::spec::{CgroupDriver, NetworkPlugin};
use crate::steps::kubernetes::merged;
use crate::steps::when::{CONTAINERD, LINUX};
use crate::steps::{Builder, Context, Gate, Step};

const CRI: &str = "io.containerd.grpc.v1.cri";

pub const STEPS: &[Step] = &[Step {
    name: "containerd-config",
    summary: "`config.toml`, with the kubelet's cgroup driver and pause image",
    tags: &["runtime", "containerd"],
    gate: Gate::when(&[LINUX, CONTAINERD]),
    run: config,
}];

/// Format 2 suits every containerd from 1.3 on.
fn config(cx: &Context, out: &mut Builder) -> Result<()> {
    let node = cx.node;
    check_installed(cx, "containerd");
    let has_bridge = node.shared().network_plugin == NetworkPlugin::Bridge;
    let ours = json!({
        "version": 2,
        "plugins": {CRI: {
            "sandbox_image": node.images.pause,
            "cni": {
                "bin_dir": node.layout.cni_bin,
                "conf_dir": node.layout.cni_config,
                "conf_template": has_bridge.then_some(BRIDGE_TEMPLATE),
            },
            "containerd": {"runtimes": {"runc": {
                "runtime_type": "io.containerd.runc.v2",
                "options": {"SystemdCgroup": node.cgroup_driver() == CgroupDriver::Systemd},
            }}},
        }},
    });
    let config = merged(ours.clone(), &node.spec.containerd.config)?;
    let same =
        |keys: &[&str], setting| require_same(node, "containerd", keys, &ours, &config, setting);
    same(
        &["plugins", CRI, "sandbox_image"],
        "kubernetes.images.pause",
    )?;
    same(
        &[
            "plugins",
            CRI,
            "containerd",
            "runtimes",
            "runc",
            "options",
            "SystemdCgroup",
        ],
        "cgroupDriver",
    )?;
    if config.get("imports").is_some() {
        cx.warn("containerd.config has `imports`: before containerd 2, an imported file that sets anything of a plugin resets the rest of it, the pause image and cgroup driver included");
    }
    out.file(
        "/etc/containerd/config.toml",
        0o644,
        to_toml(node, "containerd", &config)?,
    )
}
