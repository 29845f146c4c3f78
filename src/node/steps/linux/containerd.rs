//! containerd's configuration.

use anyhow::Result;
use nodebake_core::facts::{CONTAINERD_CONFIG as CONFIG_FILE, CONTAINERD_DROP_INS};
use nodebake_core::plan::{Effect, OnChange, Syntax};
use serde_json::{Value, json};

use super::bridge::BRIDGE_TEMPLATE;
use crate::node::steps::SettingsFile;
use crate::node::steps::containerd::{self, CRI, RUNC, uses_systemd};
use crate::node::steps::gate::conditions;
use crate::node::steps::when::{CONTAINERD, LINUX};
use crate::node::steps::{Builder, Context, Gate, Step};
use crate::node::{CONTAINERD_PACKAGES, Node};
use crate::release::{self, Version};

const HOSTS_DIR: &str = "/etc/containerd/certs.d";

conditions! {
    MIRRORS: "`containerd.mirrors`", |node| !node.spec.containerd.mirrors.is_empty();
}

pub const STEPS: &[Step] = &[
    Step {
        name: "containerd-config",
        summary: "`config.toml` in the format of containerd's version, with the kubelet's cgroup driver and pause image, over the base's own settings",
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

/// The version of the containerd that the node will run, if that is known.
fn version(cx: &Context, out: &Builder) -> Option<Version> {
    let node = cx.node;
    if node.installs_containerd() {
        return node.containerd_version();
    }
    let of_package = |name: &&str| {
        let local = cx
            .user_files
            .package(name)
            .map(|package| package.version(name));
        let chosen = out
            .outline
            .packages
            .chosen()
            .iter()
            .find(|package| package.name == *name);
        let installed = node
            .base
            .known()
            .and_then(|facts| facts.installed.find(name));
        let version = local
            .or(chosen.map(|package| package.version.clone()))
            .or(installed.map(|package| package.version.clone()))?;
        Version::in_package(&version)
    };
    let packaged = CONTAINERD_PACKAGES.iter().find_map(of_package);
    let settings = &node.spec.containerd;
    // Only then can the stated version be that of a containerd which hides the package's.
    let may_have_own = settings.install == Some(false) || node.has_containerd_in_files();
    match (settings.version.clone(), packaged) {
        (Some(stated), Some(packaged)) if !may_have_own => {
            if stated.triple() != packaged.triple() {
                warn_of_unused_version(cx, &stated, &packaged);
            }
            Some(packaged)
        }
        (stated, packaged) => stated.or(packaged),
    }
}

fn warn_of_unused_version(cx: &Context, stated: &Version, packaged: &Version) {
    let cause = format!(
        "containerd {} is not installed, as the node gets {} from a package",
        stated.bare(),
        packaged.bare()
    );
    let remedy = "set containerd.install to true, or remove this setting";
    cx.warn(cx.node.warning(&["containerd", "version"], cause, remedy));
}

fn warn_if_too_old(cx: &Context, version: &Version) {
    let minor = cx.node.version.minor;
    if let Some(wanted) = release::containerd::wanted_instead(version, minor) {
        cx.warn(cx.node.warning(
            &["containerd", "version"],
            format!(
                "containerd {} is too old for Kubernetes 1.{minor}, which wants {wanted}",
                version.bare()
            ),
            "use a newer base, or set containerd.install to true and name no older version",
        ));
    }
}

fn config(cx: &Context, out: &mut Builder) -> Result<()> {
    let node = cx.node;
    let of_base = node
        .base
        .known()
        .and_then(|facts| facts.settings.get(CONFIG_FILE));
    let version = version(cx, out);
    if let Some(version) = &version {
        warn_if_too_old(cx, version);
    }
    let config = containerd::config(cx, version.as_ref(), of_base, &ours(node), HOSTS_DIR)?;
    out.on_change_below(CONTAINERD_DROP_INS, Effect::RestartRuntime);
    let out = &mut out.on_change(Effect::RestartRuntime);
    let file = |text, secrecy| SettingsFile {
        text,
        mode: 0o644,
        secrecy,
        syntax: Some(Syntax::Toml),
    };
    out.settings_file(CONFIG_FILE, file(config.text, config.secrecy))?;
    if let Some(drop_in) = config.last_drop_in {
        let path = format!("{CONTAINERD_DROP_INS}/{}", containerd::LAST_DROP_IN);
        out.settings_file(path, file(drop_in.text, drop_in.secrecy))?;
    }
    Ok(())
}

/// Writes the `hosts.toml` files. containerd reads them at each pull, so a change needs no restart.
fn mirrors(cx: &Context, out: &mut Builder) -> Result<()> {
    for (registry, text) in containerd::hosts_files(cx.node, version(cx, out).as_ref())? {
        let path = format!("{HOSTS_DIR}/{registry}/hosts.toml");
        let secrecy = cx.node.secrecy(&["containerd", "mirrors", &registry]);
        out.on_change(OnChange::NOTHING)
            .text(path, 0o644, text, secrecy)?;
    }
    Ok(())
}

fn ours(node: &Node) -> Value {
    json!({"plugins": {CRI: {
        "sandbox_image": node.images.pause,
        "cni": {
            "bin_dir": node.layout.cni_bin,
            "conf_dir": node.layout.cni_config,
            "conf_template": node.cluster.has_bridge().then_some(BRIDGE_TEMPLATE),
        },
        "containerd": {"runtimes": {"runc": {
            "runtime_type": RUNC,
            "options": {"SystemdCgroup": uses_systemd(node)},
        }}},
    }}})
}
