//! What the spec asks of the API server, as a patch for the pod that kubeadm writes.

use anyhow::Result;
use nodebake_core::plan::Effect;
use serde_json::{Value, json};

use crate::node::steps::control_plane::Policies;
use crate::node::steps::gate::conditions;
use crate::node::steps::when::{KUBEADM, LINUX};
use crate::node::steps::{Builder, Context, Gate, Step};
use crate::release::rules::KUBEADM_PATCHES;

const FOLDER: &str = "/etc/kubernetes/patches";
const KEYS: [&str; 4] = ["audit", "oidc", "podSecurity", "admission"];

conditions! {
    POLICIES: "`cluster.audit`, `oidc`, `podSecurity` or `admission`", |node| {
        let shared = node.cluster_settings();
        shared.audit.is_some() || shared.oidc.is_some() || shared.pod_security.is_some() || !shared.admission.is_empty()
    };
}

pub const STEPS: &[Step] = &[Step {
    name: "kubeadm-patch",
    summary: "On a control-plane node, the files for these settings, and the patch in `/etc/kubernetes/patches` that passes them to kubeadm's API server",
    tags: &["kubeadm"],
    gate: Gate::when(&[LINUX, KUBEADM, POLICIES]),
    run: patch,
}];

fn patch(cx: &Context, out: &mut Builder) -> Result<()> {
    let out = &mut out.on_change(Effect::NewImage);
    let spec = &cx.node.cluster.spec;
    let key = KEYS
        .into_iter()
        .find(|key| spec.written(&["cluster", key]).is_some());
    let keys = ["cluster", key.unwrap_or_default()];
    if !spec.nodes.values().any(|node| node.is_control_plane()) {
        return Err(spec.fault(&keys, "this is for the API server, and no node of the spec has the role control-plane; give a node that role, or remove this"));
    }
    if !cx.node.spec.is_control_plane() {
        return Ok(());
    }
    if !cx.is_under_rule(&KUBEADM_PATCHES) {
        let message = format!(
            "with kubeadm this needs Kubernetes {}; set it in kubeadm's configuration",
            KUBEADM_PATCHES.span
        );
        return Err(spec.fault(&keys, message));
    }
    let remedy = format!(
        "set `patches.directory: {FOLDER}` in kubeadm's InitConfiguration and JoinConfiguration"
    );
    cx.warn(spec.warning(
        &keys,
        "this takes effect only if kubeadm is configured to read the image's patches",
        remedy,
    ));
    let policies = Policies::write(cx, out)?;
    let append = |list: &str, value: Value| json!({"op": "add", "path": format!("/spec/{list}/-"), "value": value});
    let words = policies.args.words().into_iter();
    let mut patch: Vec<_> = words
        .map(|word| append("containers/0/command", word.replace('$', "$$").into()))
        .collect();
    let files = policies
        .named
        .iter()
        .map(|file| (&file.path, "File", false));
    let folders = policies
        .folders
        .iter()
        .map(|folder| (&folder.path, "DirectoryOrCreate", folder.is_written));
    for (index, (path, kind, is_written)) in folders.chain(files).enumerate() {
        let name = format!("nodebake-{index}");
        patch.push(append(
            "volumes",
            json!({"name": name, "hostPath": {"path": path, "type": kind}}),
        ));
        patch.push(append(
            "containers/0/volumeMounts",
            json!({"name": name, "mountPath": path, "readOnly": !is_written}),
        ));
    }
    out.yaml(
        format!("{FOLDER}/kube-apiserver-nodebake+json.yaml"),
        &patch.into(),
        spec.secrecy(&["cluster", "oidc"]),
    )
}
