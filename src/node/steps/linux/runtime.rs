//! CRI-O's and Docker's configuration, and what all runtimes share.

use anyhow::Result;
use nodebake_core::plan::{Effect, Syntax};
use serde_json::{Value, json};

use crate::node::Node;
use crate::node::steps::SettingsFile;
use crate::node::steps::gate::conditions;
use crate::node::steps::kubernetes::merged;
use crate::node::steps::when::{LINUX, SYSTEMD};
use crate::node::steps::{Builder, Context, Gate, Step};
use crate::release::rules;
use crate::spec::{Config, Runtime};

conditions! {
    CRIO: "CRI-O", |node| node.spec.runtime == Runtime::Crio;
    DOCKER: "Docker", |node| node.spec.runtime.is_docker();
}

pub const STEPS: &[Step] = &[
    Step {
        name: "crio-config",
        summary: "A drop-in with the kubelet's cgroup driver and pause image",
        tags: &["runtime", "crio"],
        gate: Gate::when(&[LINUX, CRIO]),
        run: crio,
    },
    Step {
        name: "docker-config",
        summary: "`daemon.json`, with the kubelet's cgroup driver",
        tags: &["runtime", "docker"],
        gate: Gate::when(&[LINUX, DOCKER]),
        run: docker,
    },
    Step {
        name: "cri-dockerd-config",
        summary: "Gives cri-dockerd the pause image and the CNI directories",
        tags: &["runtime", "docker"],
        gate: Gate::when(&[LINUX, DOCKER, SYSTEMD]).within(rules::DOCKERSHIM.span.after()),
        run: cri_dockerd,
    },
];

pub fn endpoint(node: &Node) -> &'static str {
    match node.spec.runtime {
        Runtime::Containerd => "unix:///run/containerd/containerd.sock",
        Runtime::Crio => "unix:///var/run/crio/crio.sock",
        Runtime::Docker | Runtime::DockerEe => "unix:///var/run/cri-dockerd.sock",
    }
}

/// The services that must be up before the kubelet, without `.service`.
pub fn services(cx: &Context) -> &'static [&'static str] {
    match cx.node.spec.runtime {
        Runtime::Containerd => &["containerd"],
        Runtime::Crio => &["crio"],
        Runtime::Docker | Runtime::DockerEe if cx.is_under_rule(&rules::DOCKERSHIM) => &["docker"],
        Runtime::Docker | Runtime::DockerEe => &["docker", "cri-docker"],
    }
}

/// What restarts the service of this name, which has no `.service`.
pub fn restart_of(cx: &Context, service: &str) -> Effect {
    match service {
        "kubelet" => Effect::RestartKubelet,
        _ if services(cx).first() == Some(&service) => Effect::RestartRuntime,
        _ => Effect::restart_service(service),
    }
}

/// nodebake's settings with the user's `section.config` merged in. Each of `fixed` has the keys of
/// a value that must agree with the kubelet, and the setting that configures both.
fn merged_config(
    node: &Node,
    section: &str,
    ours: Value,
    theirs: &Config,
    fixed: &[(&[&str], &str)],
) -> Result<Value> {
    let config = merged(ours.clone(), theirs)?;
    for (keys, setting) in fixed {
        let pointer = format!("/{}", keys.join("/"));
        if ours.pointer(&pointer) != config.pointer(&pointer) {
            let message = format!(
                "this must agree with the kubelet; remove it, and set {setting}, which configures both"
            );
            return Err(node.fault(&[&[section, "config"], *keys].concat(), message));
        }
    }
    Ok(config)
}

pub fn to_toml(node: &Node, section: &str, config: &Value) -> Result<String> {
    nodebake_core::document::to_toml(config).map_err(|error| {
        node.fault(
            &[section, "config"],
            format!("this cannot be written as TOML: {error}"),
        )
    })
}

fn crio(cx: &Context, out: &mut Builder) -> Result<()> {
    let node = cx.node;
    let ours = json!({"crio": {
        "runtime": {"cgroup_manager": node.cgroup_driver(), "conmon_cgroup": "pod"},
        "image": {"pause_image": node.images.pause},
        "network": {"network_dir": node.layout.cni_config, "plugin_dirs": [node.layout.cni_bin]},
    }});
    let driver = (&["crio", "runtime", "cgroup_manager"][..], "cgroupDriver");
    let pause = (
        &["crio", "image", "pause_image"][..],
        "kubernetes.images.pause",
    );
    let config = merged_config(node, "crio", ours, &node.spec.crio.config, &[driver, pause])?;
    let file = SettingsFile {
        text: to_toml(node, "crio", &config)?,
        mode: 0o644,
        secrecy: node.secrecy(&["crio", "config"]),
        syntax: Some(Syntax::Toml),
    };
    for path in [
        "/etc/crio",
        "/etc/containers/registries.conf",
        "/etc/containers/registries.conf.d",
    ] {
        out.on_change_below(path, Effect::RestartRuntime);
    }
    out.on_change(Effect::RestartRuntime)
        .settings_file("/etc/crio/crio.conf.d/90-nodebake.conf", file)
}

fn docker(cx: &Context, out: &mut Builder) -> Result<()> {
    let node = cx.node;
    let ours = json!({
        "exec-opts": [format!("native.cgroupdriver={}", node.cgroup_driver())],
        "log-driver": "json-file",
        "log-opts": {"max-size": "10m", "max-file": "5"},
    });
    let driver = (&["exec-opts"][..], "cgroupDriver");
    let config = merged_config(node, "docker", ours, &node.spec.docker.config, &[driver])?;
    let default = config.get("default-runtime").and_then(Value::as_str);
    let is_known = |name: &&str| {
        *name == "runc"
            || name.contains('.')
            || config
                .get("runtimes")
                .is_some_and(|runtimes| runtimes.get(name).is_some())
    };
    if let Some(name) = default.filter(|name| !is_known(name)) {
        let message =
            format!("Docker would exit, as it has no runtime `{name}`; define it under `runtimes`");
        return Err(node.fault(&["docker", "config", "default-runtime"], message));
    }
    let file = SettingsFile {
        text: format!("{config:#}\n"),
        mode: 0o644,
        secrecy: node.secrecy(&["docker", "config"]),
        syntax: Some(Syntax::Yaml),
    };
    out.on_change(Effect::RestartRuntime)
        .settings_file("/etc/docker/daemon.json", file)
}

fn cri_dockerd(cx: &Context, out: &mut Builder) -> Result<()> {
    let out = &mut out.on_change(Effect::restart_service("cri-docker"));
    let drop_in = cx.render(
        "cri-docker.conf",
        json!({"paths": cx.node.layout, "pause": cx.node.images.pause}),
    )?;
    out.file(
        "/etc/systemd/system/cri-docker.service.d/10-nodebake.conf",
        0o644,
        drop_in,
    )
}
