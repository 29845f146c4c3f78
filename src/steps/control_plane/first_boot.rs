//! The API objects that a cluster needs, and the script that applies them once the API is up.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde_json::{Value, json};

use super::{ON_CONTROL_PLANE, binding, coredns};
use crate::document::to_yaml;
use crate::error::bad_input;
use crate::inputs::manifests::{Manifest, Object};
use crate::pki::names;
use crate::plan::{Effect, OnChange, Syntax};
use crate::plan::{FileKind, Reference};
use crate::platform::InitSystem;
use crate::release::{rules, unserved};
use crate::report::Warning;
use crate::secrets::Secrecy;
use crate::state::BOOTSTRAP_GROUP;
use crate::steps::SettingsFile;
use crate::steps::gate::conditions;
use crate::steps::linux::install_unit;
use crate::steps::linux::pki::{private, write_client};
use crate::steps::when::{CONTROL_PLANE, STATIC};
use crate::steps::{ARTIFACTS, Builder, Context, Gate, Step};
use crate::values::kubelet_may_set;

const OBJECTS_DIR: &str = "first-boot";
/// Every cluster has these.
const NAMESPACES: [&str; 4] = ["default", "kube-node-lease", "kube-public", "kube-system"];
const SCRIPT: &str = "nodebake-apply";

conditions! {
    TOKEN_JOINS: "nodes that join by token", |node| node.cluster.has_token_joins;
    COREDNS: "CoreDNS on", |node| node.shared().dns.coredns;
    ADDONS: "`cluster.addons`", |node| !node.shared().addons.is_empty();
}

pub const STEPS: &[Step] = &[
    Step {
        name: "kubectl-binary",
        summary: "kubectl, which applies the objects",
        tags: &["control-plane", "first-boot", ARTIFACTS],
        gate: Gate::when(ON_CONTROL_PLANE),
        run: |cx, out| {
            let path = cx.node.layout.program("kubectl");
            out.on_change(OnChange::NOTHING).program(path, "kubectl")
        },
    },
    Step {
        name: "apply",
        summary: "The admin kubeconfig, and the script that applies `first-boot/` whenever that has changed",
        tags: &["control-plane", "first-boot"],
        gate: Gate::when(ON_CONTROL_PLANE),
        run: apply,
    },
    Step {
        name: "rbac",
        summary: "Lets the API server reach kubelets, and kubelets renew their client certificates",
        tags: &["control-plane", "first-boot"],
        gate: Gate::when(ON_CONTROL_PLANE),
        run: rbac,
    },
    Step {
        name: "bootstrap-token",
        summary: "The token's Secret, and the bindings that let its holders join",
        tags: &["control-plane", "first-boot"],
        gate: Gate::when(&[STATIC, CONTROL_PLANE, TOKEN_JOINS]),
        run: bootstrap_token,
    },
    Step {
        name: "coredns",
        summary: "CoreDNS and the `kube-dns` Service",
        tags: &["control-plane", "first-boot"],
        gate: Gate::when(&[STATIC, CONTROL_PLANE, COREDNS]),
        run: |cx, out| write(cx, out, "30-coredns.yaml", &coredns::objects(cx)?),
    },
    Step {
        name: "addons",
        summary: "The spec's add-on manifests",
        tags: &["control-plane", "first-boot"],
        gate: Gate::when(&[STATIC, CONTROL_PLANE, ADDONS]),
        run: addons,
    },
];

fn path(cx: &Context, name: &str) -> String {
    cx.node.layout.config_file(&format!("{OBJECTS_DIR}/{name}"))
}

fn write(cx: &Context, out: &mut Builder, name: &str, objects: &[Value]) -> Result<()> {
    let documents = objects.iter().map(to_yaml).collect::<Result<Vec<_>>>()?;
    out.on_change(Effect::ApplyObjects)
        .file(path(cx, name), 0o600, documents.join("---\n"))
}

fn subject(kind: &str, name: &str) -> Value {
    json!({"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": name})
}

fn apply(cx: &Context, out: &mut Builder) -> Result<()> {
    let (node, layout) = (cx.node, &cx.node.layout);
    let kubeconfig = layout.config_file("admin-kubeconfig.yaml");
    write_client(
        cx,
        &mut out.on_change(OnChange::NOTHING),
        names::ADMIN,
        &kubeconfig,
    )?;
    let objects = layout.config_file(OBJECTS_DIR);
    out.is_read(&objects, Effect::ApplyObjects);
    let out = &mut out.on_change(Effect::ApplyObjects);
    out.directory(&objects, 0o700)?;
    // A kubelet may not give its own node a role.
    let roles = [
        (&rules::MASTER_LABEL, "master"),
        (&rules::CONTROL_PLANE_LABEL, "control-plane"),
    ];
    let labels = roles
        .iter()
        .filter(|(rule, _)| cx.under(rule))
        .map(|(_, role)| format!("node-role.kubernetes.io/{role}="));
    let values = json!({
        "script": layout.program(SCRIPT),
        "kubectl": layout.program("kubectl"),
        "kubeconfig": kubeconfig,
        "objects": objects,
        "mark": format!("{}/applied", layout.data),
        "node": node.name,
        "minor": node.version.minor,
        "server_side": cx.under(&rules::SERVER_SIDE_APPLY),
        "labels": labels.collect::<Vec<_>>(),
        "other_labels": other_labels(cx),
        "rewriting_with": (cx.credentials.ciphers().filter(|it| it.rewrites)).and_then(|it| Some(it.all.first()?.name())),
        "annotation": super::CIPHERS_ANNOTATION,
    });
    out.file(
        layout.program(SCRIPT),
        0o755,
        cx.render(SCRIPT, values.clone())?,
    )?;
    match node.init_system {
        InitSystem::Systemd => install_unit(cx, out, "nodebake-apply.service", values),
        InitSystem::Sysvinit => Ok(()),
    }
}

/// For each label that a kubelet may not set, the nodes that are to have it, with spaces between them.
fn other_labels(cx: &Context) -> BTreeMap<String, String> {
    let mut labels = BTreeMap::<_, String>::new();
    for (name, node) in &cx.node.cluster.spec.nodes {
        for (key, value) in node.labels.iter().filter(|(key, _)| !kubelet_may_set(key)) {
            *labels.entry(format!("{key}={value}")).or_default() += &format!(" {name}");
        }
    }
    labels
}

fn rbac(cx: &Context, out: &mut Builder) -> Result<()> {
    let renew = "system:certificates.k8s.io:certificatesigningrequests:selfnodeclient";
    let objects = [
        binding(
            "kubelet-api",
            "system:kubelet-api-admin",
            subject("User", "kube-apiserver-kubelet-client"),
        ),
        binding(
            "renew-node-certificates",
            renew,
            subject("Group", "system:nodes"),
        ),
    ];
    write(cx, out, "10-rbac.yaml", &objects)
}

fn bootstrap_token(cx: &Context, out: &mut Builder) -> Result<()> {
    let approve = "system:certificates.k8s.io:certificatesigningrequests:nodeclient";
    let objects = [
        // kube-proxy borrows the kubelet's certificate. The token itself must not open this role.
        binding(
            "node-proxier",
            "system:node-proxier",
            subject("Group", "system:nodes"),
        ),
        binding(
            "request-node-certificates",
            "system:node-bootstrapper",
            subject("Group", BOOTSTRAP_GROUP),
        ),
        binding(
            "approve-node-certificates",
            approve,
            subject("Group", BOOTSTRAP_GROUP),
        ),
    ];
    write(cx, out, "20-bootstrap-rbac.yaml", &objects)?;
    let secret = cx.credentials.token()?.map(|it| to_yaml(&it.api_object()));
    let path = path(cx, "21-bootstrap-token.yaml");
    out.on_change(Effect::ApplyObjects).credential(
        path,
        private(&[]),
        FileKind::Secret,
        secret.transpose()?,
    )
}

/// An add-on may hold a Secret, so each is treated as one.
fn addons(cx: &Context, out: &mut Builder) -> Result<()> {
    let out = &mut out.on_change(Effect::ApplyObjects);
    let addons = &cx.user_files.addons;
    for (index, addon) in addons.iter().enumerate() {
        let stem = addon
            .name
            .rsplit_once('.')
            .map_or(addon.name.as_str(), |(stem, _)| stem);
        let path = path(cx, &format!("50-{index:03}-{stem:.100}.yaml"));
        if !addon.downloads.is_empty() {
            out.setting("downloaded add-ons", addon.downloads.clone());
        }
        let text = match &addon.manifest {
            Manifest::Remote(name) => Err(Reference::Addon(name.clone())),
            Manifest::Text(text) => Ok(text.as_str()),
            Manifest::Varying { key, .. } => cx.credentials.chart(key).ok_or(Reference::Credential),
        };
        match text {
            Ok(text) => {
                let file = SettingsFile {
                    text: text.to_owned(),
                    mode: 0o600,
                    secrecy: Secrecy::Known.and(addon.values.clone()),
                    syntax: Some(Syntax::Yaml),
                };
                out.settings_file(path, file)?;
            }
            Err(lacking) => out.refer(path, private(&[]), FileKind::Secret, lacking)?,
        }
    }
    let objects = || addons.iter().flat_map(|it| &it.objects);
    let made = objects()
        .filter(|it| it.kind == "Namespace")
        .map(|it| &*it.name);
    let mut namespaces = BTreeSet::from_iter(made.chain(NAMESPACES));
    let is_whole = !addons
        .iter()
        .any(|it| matches!(it.manifest, Manifest::Remote(_)));
    for object @ Object { place, .. } in objects() {
        if let Some(why) = unserved(&object.api_version, &object.kind, cx.node.version.minor) {
            cx.refuse(bad_input!("{place}: {why}"));
        }
        if let Some(name) = object
            .namespace
            .as_deref()
            .filter(|it| is_whole && namespaces.insert(it))
        {
            let cause = format!(
                "no add-on makes the namespace {name}, so its objects wait until something does"
            );
            cx.warn(Warning::new(
                place,
                cause,
                "add a Namespace object, unless an operator makes it",
            ));
        }
    }
    Ok(())
}
