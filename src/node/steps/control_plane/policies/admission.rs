//! Pod security, and other admission plugins that have a configuration.

use std::collections::BTreeSet;

use anyhow::Result;
use nodebake_core::error::did_you_mean;
use serde_json::{Value, json};

use super::{Policies, refuse_beside};
use crate::node::steps::kubernetes::{NamedPath, Use, merged};
use crate::node::steps::{Context, Entries};
use crate::release::{Presence, admission_plugins, rules};
use crate::spec::FlagValues;
use crate::spec::PodSecurity;

/// The API server exits if one of these plugins is on and its configuration lacks the key beside it.
const NEEDED: [(&str, &str); 2] = [
    ("EventRateLimit", "limits"),
    ("ImagePolicyWebhook", "imagePolicy"),
];

pub fn write(cx: &Context, out: &mut Entries, policies: &mut Policies) -> Result<()> {
    let plugins = configured_plugins(cx, policies)?;
    policies.args.set_list(
        "enable-admission-plugins",
        cx.node.cluster_settings().admission.keys(),
    );
    check_needed_keys(cx, &plugins)?;
    if plugins.is_empty() {
        return Ok(());
    }
    refuse_beside(
        cx,
        &["admission-control-config-file"],
        "cluster.podSecurity or cluster.admission",
    )?;
    let config = json!({"apiVersion": "apiserver.config.k8s.io/v1", "kind": "AdmissionConfiguration", "plugins": plugins});
    policies.configure(
        cx,
        out,
        "admission-control-config-file",
        "admission.yaml",
        "admission",
        &config,
    )
}

/// Returns the items of the AdmissionConfiguration, and notes in `policies` the files that they name.
fn configured_plugins(cx: &Context, policies: &mut Policies) -> Result<Vec<Value>> {
    let node = cx.node;
    let spec = &node.cluster.spec;
    let shared = node.cluster_settings();
    let mut plugins = Vec::new();
    let minor = node.version.minor;
    if let Some(settings) = &shared.pod_security {
        plugins.push(json!({"name": "PodSecurity", "configuration": pod_security(cx, settings)?}));
    }
    for (name, settings) in &shared.admission {
        let fault = |message: String| spec.fault(&["cluster", "admission", name], message);
        if !matches!(
            admission_plugins().presence(name, minor),
            Presence::Has(_) | Presence::Unsure
        ) {
            let nearest = did_you_mean(
                name,
                admission_plugins().of(minor).map(|(plugin, _)| plugin),
            );
            return Err(fault(format!(
                "Kubernetes 1.{minor} has no such plugin{nearest}"
            )));
        }
        if &**name == "PodSecurity" && shared.pod_security.is_some() {
            return Err(fault(
                "cluster.podSecurity also configures this; keep one of the two".into(),
            ));
        }
        let header = match &**name {
            "EventRateLimit" => {
                json!({"apiVersion": "eventratelimit.admission.k8s.io/v1alpha1", "kind": "Configuration"})
            }
            _ => json!({}),
        };
        let configuration = merged(header, settings)?;
        let file = configuration
            .pointer("/imagePolicy/kubeConfigFile")
            .and_then(Value::as_str);
        policies
            .named
            .extend(file.and_then(|path| NamedPath::new(path, Use::ReadsFile, &["files"])));
        plugins.extend(
            (!settings.0.is_empty()).then(|| json!({"name": name, "configuration": configuration})),
        );
    }
    Ok(plugins)
}

fn check_needed_keys(cx: &Context, plugins: &[Value]) -> Result<()> {
    let node = cx.node;
    let spec = &node.cluster.spec;
    let shared = node.cluster_settings();
    let by_flag = node
        .spec
        .api_server
        .extra_args
        .value("enable-admission-plugins");
    let by_flag = by_flag.filter(|_| !plugins.is_empty()).unwrap_or_default();
    for (name, key) in NEEDED {
        let is_on = by_flag
            .split(',')
            .chain(shared.admission.keys().map(|plugin| &**plugin))
            .any(|plugin| plugin == name);
        if is_on
            && !plugins
                .iter()
                .any(|plugin| plugin["name"] == name && !plugin["configuration"][key].is_null())
        {
            return Err(spec.fault(&["cluster", "admission", name], format!("the API server would exit, as this plugin is on and has no `{key}`; set that key here")));
        }
    }
    Ok(())
}

fn pod_security(cx: &Context, settings: &PodSecurity) -> Result<Value> {
    let node = cx.node;
    if !cx.is_under_rule(&rules::POD_SECURITY) {
        let message = format!(
            "this needs Kubernetes {}, and the node has {}; upgrade, or remove it",
            rules::POD_SECURITY.span,
            node.version
        );
        return Err(node
            .cluster
            .spec
            .fault(&["cluster", "podSecurity"], message));
    }
    let version = if cx.is_under_rule(&rules::POD_SECURITY_V1) {
        "v1"
    } else {
        "v1beta1"
    };
    let namespaces = settings
        .exempt_namespaces
        .iter()
        .map(|namespace| &**namespace)
        .chain(["kube-system"]);
    Ok(json!({
        "apiVersion": format!("pod-security.admission.config.k8s.io/{version}"),
        "kind": "PodSecurityConfiguration",
        "defaults": {"enforce": settings.enforce, "audit": settings.audit, "warn": settings.warn},
        // The API server refuses a name that is listed twice.
        "exemptions": {
            "namespaces": BTreeSet::from_iter(namespaces),
            "usernames": BTreeSet::from_iter(&settings.exempt_users),
            "runtimeClasses": BTreeSet::from_iter(&settings.exempt_runtime_classes),
        },
    }))
}
