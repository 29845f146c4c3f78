//! The container runtime: containerd where its programs are supplied, and otherwise the base's.

use anyhow::Result;
use nodebake_core::facts::{
    WINDOWS_CONTAINERD_CONFIG as CONFIG_FILE, WINDOWS_CONTAINERD_CONFIG_OF_BASE,
};
use nodebake_core::plan::Reference;
use nodebake_core::plan::windows::{Action, Service, Value, command_line};
use nodebake_core::plan::{Effect, Syntax};
use nodebake_core::secrets::{self, Secrecy};
use serde_json::json;

use super::layout::{
    CNI_BIN, CNI_CONFIG, CONTAINERD, READABLE_BY_ALL, backslash_path, own_directories, slash_path,
};
use super::{WINDOWS, add};
use crate::node::steps::SettingsFile;
use crate::node::steps::containerd::{self, CRI};
use crate::node::steps::kubernetes::kubelet;
use crate::node::steps::{ARTIFACTS, Builder, Context, Gate, Step, when};
use crate::release::rules;
use crate::spec::Downloadable;

const DAEMON: &str = "containerd.exe";
const SHIM: &str = "containerd-shim-runhcs-v1.exe";

pub const STEPS: &[Step] = &[
    Step {
        name: "windows-runtime",
        summary: "Warns that Docker needs cri-dockerd, or of a pause image with no Windows build",
        tags: &["runtime"],
        gate: Gate::when(&[WINDOWS]),
        run: check,
    },
    Step {
        name: "windows-containerd",
        summary: "If `containerd.exe` is among the binaries, or with `containerd.install`: containerd in `\\Program Files\\containerd`, on the PATH, and its service",
        tags: &["runtime", "containerd", ARTIFACTS],
        gate: Gate::when(&[WINDOWS, when::CONTAINERD]),
        run: install,
    },
    Step {
        name: "windows-containerd-config",
        summary: "`config.toml`, with the pause image and the CNI directories over the base's own settings, and the mirrors",
        tags: &["runtime", "containerd"],
        gate: Gate::when(&[WINDOWS, when::CONTAINERD]),
        run: config,
    },
];

pub fn endpoint(cx: &Context) -> &'static str {
    if cx.node.spec.runtime.is_docker() {
        "npipe:////./pipe/cri-dockerd"
    } else {
        "npipe:////./pipe/containerd-containerd"
    }
}

pub fn service(cx: &Context) -> &'static str {
    if cx.node.spec.runtime.is_docker() {
        "docker"
    } else {
        "containerd"
    }
}

/// Whether nodebake installs containerd.
pub fn is_supplied(cx: &Context) -> bool {
    let downloads = &cx.node.cluster.spec.artifacts.download;
    let by_default = downloads.contains(&Downloadable::Containerd) || cx.supplied.contains(DAEMON);
    cx.node.spec.containerd.install.unwrap_or(by_default)
}

fn check(cx: &Context, _: &mut Builder) -> Result<()> {
    let node = cx.node;
    if node.spec.runtime.is_docker() && !kubelet::uses_dockershim(cx) {
        cx.warn(cx.node.warning(
            &["runtime"],
            format!(
                "Kubernetes {} reaches Docker only through cri-dockerd",
                node.version
            ),
            format!("have the base run it at {}", endpoint(cx)),
        ));
    }
    if node.cluster.spec.kubernetes.images.pause.is_none()
        && !cx.is_under_rule(&rules::WINDOWS_PAUSE)
    {
        cx.warn(cx.node.warning(
            &["os"],
            format!("{} has no Windows build", node.images.pause),
            "set kubernetes.images.pause to version 3.6 or later",
        ));
    }
    Ok(())
}

fn install(cx: &Context, out: &mut Builder) -> Result<()> {
    let out = &mut out.on_change(Effect::NewImage);
    if !is_supplied(cx) {
        return Ok(());
    }
    own_directories(out, &[(CONTAINERD, READABLE_BY_ALL)])?;
    let crictl = cx.supplied.get("crictl.exe");
    for name in [DAEMON, SHIM, "ctr.exe"].iter().chain(crictl) {
        out.program(format!("{CONTAINERD}/{name}"), name)?;
    }
    out.programs(CONTAINERD, Reference::Shims { besides: SHIM })?;
    let directory = backslash_path(cx, CONTAINERD);
    let service = Service {
        name: "containerd",
        command_line: command_line([&format!(r"{directory}\{DAEMON}"), "--run-service"]),
        depends_on: Vec::new(),
        takes_kubeadm_flags: false,
    };
    add(out, Action::SearchPath { directory });
    add(out, Action::Service(service));
    // Without this, Windows Server 2019 gives containerd's pods no DNS settings of their own.
    let values = vec![("EnableCompartmentNamespace", Value::DWord(1))];
    add(out, Action::registry(r"Services\hns\State", values));
    Ok(())
}

/// Writes `config.toml` and the mirrors. Everything else keeps containerd's defaults for Windows.
fn config(cx: &Context, out: &mut Builder) -> Result<()> {
    let out = &mut out.on_change(Effect::NewImage);
    let node = cx.node;
    let version = if is_supplied(cx) {
        node.containerd_version()
    } else {
        node.spec.containerd.version.clone()
    };
    let of_base = node
        .base
        .known()
        .and_then(|facts| facts.settings.get(CONFIG_FILE));
    if let Some(text) = of_base {
        let secrecy = Secrecy::known_if(secrets::is_in_text(text));
        out.text(
            WINDOWS_CONTAINERD_CONFIG_OF_BASE,
            0o600,
            text.clone(),
            secrecy,
        )?;
    }
    let ours = json!({"plugins": {CRI: {
        "sandbox_image": node.images.pause,
        "cni": {"bin_dir": slash_path(cx, CNI_BIN), "conf_dir": slash_path(cx, CNI_CONFIG)},
    }}});
    let hosts = format!("{CONTAINERD}/certs.d");
    for (registry, text) in containerd::hosts_files(node, version.as_ref())? {
        // No name can hold a colon, so containerd looks for a registry's directory without it.
        let directory = registry.replace(':', "");
        let secrecy = node.secrecy(&["containerd", "mirrors", &registry]);
        out.text(
            format!("{hosts}/{directory}/hosts.toml"),
            0o644,
            text,
            secrecy,
        )?;
    }
    let config = containerd::config(
        cx,
        version.as_ref(),
        of_base,
        &ours,
        &backslash_path(cx, &hosts),
    )?;
    let file = SettingsFile {
        text: config.text,
        mode: 0o644,
        secrecy: config.secrecy,
        syntax: Some(Syntax::Toml),
    };
    out.settings_file(CONFIG_FILE, file)
}
