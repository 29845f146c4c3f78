//! containerd's configuration.

use anyhow::Result;
use serde_json::{Value, json};

use super::cni::BRIDGE_TEMPLATE;
use super::runtime::check_installed;
use crate::node::Node;
use crate::release::Version;
use crate::spec::NetworkPlugin;
use crate::steps::containerd::{self, CRI, RUNC, uses_systemd};
use crate::steps::gate::conditions;
use crate::steps::when::{CONTAINERD, LINUX};
use crate::steps::{Builder, Context, Gate, Step};

const CONFIG_FILE: &str = "/etc/containerd/config.toml";
const HOSTS_DIR: &str = "/etc/containerd/certs.d";

conditions! {
    MIRRORS: "`containerd.mirrors`", |node| !node.spec.containerd.mirrors.is_empty();
}

pub const STEPS: &[Step] = &[
    Step {
        name: "containerd-config",
        summary: "`config.toml` in the format of containerd's version, with the kubelet's cgroup driver and pause image",
        tags: &["runtime", "containerd"],
        gate: Gate::when(&[LINUX, CONTAINERD]),
        run: config,
    },
    Step {
        name: "containerd-mirrors",
        summary: "A `hosts.toml` for each registry that has mirrors",
        tags: &["runtime", "containerd"],
        gate: Gate::when(&[LINUX, CONTAINERD, MIRRORS]),
        run: mirrors,
    },
];

fn version(node: &Node) -> Option<Version> {
    match node.installs_containerd() {
        true => node.containerd_version(),
        false => node.spec.containerd.version.clone(),
    }
}

fn config(cx: &Context, out: &mut Builder) -> Result<()> {
    let node = cx.node;
    let names = ["containerd", "containerd.io"];
    let is_packaged = names.iter().any(|it| cx.user_files.package(it).is_some());
    if !node.installs_containerd() && !is_packaged {
        check_installed(cx, "containerd");
    }
    let config = containerd::config(cx, version(node).as_ref(), &ours(node), HOSTS_DIR)?;
    match config.has_credentials {
        true => out.secret(CONFIG_FILE, config.text),
        false => out.file(CONFIG_FILE, 0o644, config.text),
    }
}

fn mirrors(cx: &Context, out: &mut Builder) -> Result<()> {
    for (registry, text) in containerd::hosts_files(cx.node, version(cx.node).as_ref())? {
        out.file(format!("{HOSTS_DIR}/{registry}/hosts.toml"), 0o644, text)?;
    }
    Ok(())
}

fn ours(node: &Node) -> Value {
    let has_bridge = node.shared().network_plugin == NetworkPlugin::Bridge;
    json!({"plugins": {CRI: {
        "sandbox_image": node.images.pause,
        "cni": {
            "bin_dir": node.layout.cni_bin,
            "conf_dir": node.layout.cni_config,
            "conf_template": has_bridge.then_some(BRIDGE_TEMPLATE),
        },
        "containerd": {"runtimes": {"runc": {
            "runtime_type": RUNC,
            "options": {"SystemdCgroup": uses_systemd(node)},
        }}},
    }}})
}
