//! The kubelet: its binary, flags, configuration and credentials.

use anyhow::Result;
use nodebake_core::document::merge_patch;
use nodebake_core::plan::FileKind;
use nodebake_core::plan::{Effect, Lines};
use nodebake_core::platform::InitSystem;
use serde_json::{Value, json};

use super::pki::{private, refuse_impersonation, write_pair};
use super::{kubelet_state, runtime};
use crate::node::pki::{self, names};
use crate::node::steps::base::install_program;
use crate::node::steps::gate::conditions;
use crate::node::steps::kubernetes::{Overrides, Use, kubeconfig, kubelet};
use crate::node::steps::when::{LINUX, STATIC};
use crate::node::steps::{ARTIFACTS, Builder, Context, Gate, Step};
use crate::release::{Component, rules};

pub const ENV_FILE: &str = "kubelet.env";
const CONFIG_FILE: &str = "kubelet-config.yaml";
const KUBECONFIG: &str = "node-kubeconfig.yaml";
const BOOTSTRAP_KUBECONFIG: &str = "bootstrap-kubeconfig.yaml";

conditions! {
    BY_CERTIFICATE: "joining by certificate", |node| !node.spec.joins_by_token();
    BY_TOKEN: "joining by token", |node| node.spec.joins_by_token();
    SERVING: "a baked serving certificate", |node| node.has_serving_certificate();
}

pub const STEPS: &[Step] = &[
    Step {
        name: "kubelet-binary",
        summary: "The kubelet",
        tags: &["kubelet", ARTIFACTS],
        gate: Gate::when(&[LINUX]),
        run: binary,
    },
    Step {
        name: "kubelet-env",
        summary: "`kubelet.env`, with the kubelet's flags",
        tags: &["kubelet"],
        gate: Gate::when(&[LINUX, STATIC]),
        run: environment,
    },
    Step {
        name: "kubelet-config",
        summary: "`kubelet-config.yaml`",
        tags: &["kubelet"],
        gate: Gate::when(&[LINUX, STATIC]),
        run: config,
    },
    Step {
        name: "kubelet-kubeconfig",
        summary: "The node's client certificate, and `node-kubeconfig.yaml`",
        tags: &["kubelet", "pki"],
        gate: Gate::when(&[LINUX, STATIC, BY_CERTIFICATE]),
        run: node_kubeconfig,
    },
    Step {
        name: "kubelet-bootstrap",
        summary: "`bootstrap-kubeconfig.yaml`, with the token or the name of its file",
        tags: &["kubelet", "pki"],
        gate: Gate::when(&[LINUX, STATIC, BY_TOKEN]),
        run: bootstrap_kubeconfig,
    },
    Step {
        name: "kubelet-serving",
        summary: "The kubelet's serving certificate",
        tags: &["kubelet", "pki"],
        gate: Gate::when(&[LINUX, STATIC, SERVING]),
        run: serving,
    },
];

fn binary(cx: &Context, out: &mut Builder) -> Result<()> {
    // Kubernetes does not support a new minor of the kubelet under running pods.
    let minor = format!("1.{}", cx.node.version.minor);
    out.on_change(Effect::Drain)
        .setting("the kubelet's minor", Lines::of([minor]));
    install_program(cx, &mut out.on_change(Effect::RestartKubelet), "kubelet")
}

fn environment(cx: &Context, out: &mut Builder) -> Result<()> {
    let out = &mut out.on_change(Effect::RestartKubelet);
    let node = cx.node;
    let layout = &node.layout;
    let dockershim = kubelet::uses_dockershim(cx);
    let mut args = kubelet::args(cx, runtime::endpoint(node));
    args.set("config", layout.config_file(CONFIG_FILE))
        .set("kubeconfig", layout.config_file(KUBECONFIG))
        .set_if(
            node.spec.joins_by_token(),
            "bootstrap-kubeconfig",
            layout.config_file(BOOTSTRAP_KUBECONFIG),
        )
        .set_if(dockershim, "cni-bin-dir", &layout.cni_bin)
        .set_if(dockershim, "cni-conf-dir", &layout.cni_config);
    kubelet::set_cloud_flags(node, &mut args);
    let overrides = Overrides::of(cx, Component::Kubelet);
    for named in overrides.named_paths() {
        if named.usage == Use::ReadsFile {
            cx.expect(&named.path, &named.keys);
        }
        if named.usage != Use::WritesDirectory {
            out.on_change_below(&named.path, Effect::RestartKubelet);
        }
    }
    for own_file in [node.kubelet_cert_dir(), &layout.config_file(KUBECONFIG)] {
        out.on_change_below(own_file, Effect::RestartKubelet);
    }
    let mut args = overrides.over(args);
    kubelet::check_driver_flag(node, &args)?;
    kubelet::check_pause_flag(node, &args)?;
    let values = json!({
        "log_level": args.take("v"),
        "hostname": args.take("hostname-override"),
        "address": args.take("node-ip"),
        "args": args.words(),
        "sysvinit": node.init_system == InitSystem::Sysvinit,
    });
    let text = cx.render(ENV_FILE, values)?;
    let secrecy = node.secrecy(&["kubelet", "extraArgs"]);
    out.text(layout.config_file(ENV_FILE), 0o600, text, secrecy)
}

fn config(cx: &Context, out: &mut Builder) -> Result<()> {
    let out = &mut out.on_change(Effect::RestartKubelet);
    let node = cx.node;
    let layout = &node.layout;
    let serves = node.has_serving_certificate();
    let driver = json!(node.cgroup_driver());
    // Pods cannot reach systemd-resolved's stub on 127.0.0.53, so they get the servers behind it.
    let resolv_conf = if node
        .base
        .known()
        .is_some_and(|facts| facts.systemd_resolved)
    {
        "/run/systemd/resolve/resolv.conf"
    } else {
        "/etc/resolv.conf"
    };
    let may_have_cgroup_v1 = (node.boots_with_cgroup_v1()
        || node.init_system == InitSystem::Sysvinit)
        && cx.is_under_rule(&rules::CGROUP_V1_OPT_IN);
    let mut ours = kubelet::config(cx, runtime::endpoint(node), &layout.ca());
    merge_patch(
        &mut ours,
        &json!({
            "cgroupDriver": driver,
            "failCgroupV1": may_have_cgroup_v1.then_some(false),
            "kubeReserved": {"cpu": "100m", "memory": "256Mi"},
            "resolvConf": resolv_conf,
            "staticPodPath": layout.manifests,
            "tlsCertFile": serves.then(|| layout.cert(names::KUBELET_SERVER)),
            "tlsPrivateKeyFile": serves.then(|| layout.key(names::KUBELET_SERVER)),
        }),
    );
    let config = Overrides::of(cx, Component::Kubelet).config_over(&ours);
    let agrees = config.get("cgroupDriver") == Some(&driver);
    kubelet::must_agree(node, agrees, ["config", "cgroupDriver"], "cgroupDriver")?;
    if node.spec.joins_by_token()
        && node.has_local_balancer()
        && config.get("rotateCertificates") != Some(&Value::Bool(true))
    {
        let message = "without this setting, the kubelet waits for the API before it starts the local balancer through which it reaches the API; leave it true, or set cluster.endpoint";
        return Err(node.fault(&["kubelet", "config", "rotateCertificates"], message));
    }
    out.on_change_below(&layout.ca(), Effect::RestartKubelet);
    kubelet_state::note_settings(node, &config, out);
    let secrecy = node.secrecy(&["kubelet", "config"]);
    out.yaml(layout.config_file(CONFIG_FILE), &config, secrecy)
}

fn serving(cx: &Context, out: &mut Builder) -> Result<()> {
    let out = &mut out.on_change(Effect::RestartKubelet);
    let node = cx.node;
    refuse_impersonation(node)?;
    write_pair(cx, out, names::KUBELET_SERVER, &node.spec.kubelet.readers)
}

fn node_kubeconfig(cx: &Context, out: &mut Builder) -> Result<()> {
    let out = &mut out.on_change(Effect::RestartKubelet);
    let node = cx.node;
    let layout = &node.layout;
    let leaf = pki::kubelet_client(node);
    let readers = &node.spec.kubelet.readers;
    write_pair(cx, out, &leaf, readers)?;
    let text = kubeconfig::with_files(
        node,
        &layout.ca(),
        "kubelet",
        &layout.cert(&leaf),
        &layout.key(&leaf),
    )?;
    out.credential(
        layout.config_file(KUBECONFIG),
        private(readers),
        FileKind::Configuration,
        Some(text),
    )
}

fn bootstrap_kubeconfig(cx: &Context, out: &mut Builder) -> Result<()> {
    let out = &mut out.on_change(Effect::RestartKubelet);
    let node = cx.node;
    let layout = &node.layout;
    let token_file = node.spec.token_file.as_deref();
    let (kind, text) = kubeconfig::for_bootstrap(cx, &layout.ca(), token_file)?;
    // The kubelet writes its kubeconfig itself, and would keep using another node's if the base held one.
    out.remove(&layout.config, [KUBECONFIG])?;
    let access = private(&node.spec.kubelet.readers);
    out.credential(layout.config_file(BOOTSTRAP_KUBECONFIG), access, kind, text)
}
