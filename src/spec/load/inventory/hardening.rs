//! The variables for encryption, auditing, logins, admission and the components' own defences.

use anyhow::Result;
use nodebake_core::document::{self, Kind, Tree, to_yaml};
use nodebake_core::error::refuse;
use serde_json::{Value, json};

use super::scope::Scope;
use super::settings::Shape::{Custom, Joined, List, Number, Switch, Text};
use super::settings::{Row, Setting, Settings, list, switch, text};

#[rustfmt::skip]
pub const EVERY_NODE: &[Row] = &[
    ("tls_min_version", "kubelet.config.tlsMinVersion", Text),
    ("tls_cipher_suites", "kubelet.config.tlsCipherSuites", List),
    ("kubelet_authentication_token_webhook", "kubelet.config.authentication.webhook.enabled", Switch),
    ("kubelet_authorization_mode_webhook", "kubelet.config.authorization.mode", Custom(|name, tree| Ok(if switch(name, tree)? { "Webhook" } else { "AlwaysAllow" }.into()))),
    ("kubelet_protect_kernel_defaults", "kubelet.config.protectKernelDefaults", Switch),
    ("kubelet_event_record_qps", "kubelet.config.eventRecordQPS", Number),
    ("kubelet_rotate_certificates", "kubelet.config.rotateCertificates", Switch),
    ("kubelet_streaming_connection_idle_timeout", "kubelet.config.streamingConnectionIdleTimeout", Text),
    ("kubelet_make_iptables_util_chains", "kubelet.config.makeIPTablesUtilChains", Switch),
    ("kubelet_seccomp_default", "kubelet.config.seccompDefault", Switch),
];

#[rustfmt::skip]
pub const CONTROL_PLANE_NODE: &[Row] = &[
    ("kube_api_anonymous_auth", "apiServer.extraArgs.anonymous-auth", Switch),
    ("kube_apiserver_request_timeout", "apiServer.extraArgs.request-timeout", Text),
    ("kube_apiserver_service_account_lookup", "apiServer.extraArgs.service-account-lookup", Switch),
    ("kube_controller_manager_bind_address", "controllerManager.extraArgs.bind-address", Text),
    ("kube_controller_terminated_pod_gc_threshold", "controllerManager.extraArgs.terminated-pod-gc-threshold", Number),
    ("kube_scheduler_bind_address", "scheduler.extraArgs.bind-address", Text),
    ("kube_profiling", "apiServer.extraArgs.profiling", Switch),
    ("kube_profiling", "controllerManager.extraArgs.profiling", Switch),
    ("kube_profiling", "scheduler.extraArgs.profiling", Switch),
    ("tls_min_version", "apiServer.extraArgs.tls-min-version", Text),
    ("tls_min_version", "controllerManager.extraArgs.tls-min-version", Text),
    ("tls_min_version", "scheduler.extraArgs.tls-min-version", Text),
    ("tls_cipher_suites", "apiServer.extraArgs.tls-cipher-suites", Joined),
    ("tls_cipher_suites", "controllerManager.extraArgs.tls-cipher-suites", Joined),
    ("tls_cipher_suites", "scheduler.extraArgs.tls-cipher-suites", Joined),
];

/// A switch, the section that it turns on, and the variables that fill it.
#[rustfmt::skip]
const SECTIONS: &[(&str, &str, &[Row])] = &[
    ("kube_encrypt_secret_data", "cluster.encryption", &[]),
    ("kubernetes_audit", "cluster.audit", &[
        ("audit_log_maxage", "cluster.audit.maxAge", Number),
        ("audit_log_maxbackups", "cluster.audit.maxBackups", Number),
        ("audit_log_maxsize", "cluster.audit.maxSize", Number),
        ("audit_policy_custom_rules", "cluster.audit.rules", Custom(|name, tree| document::parse(tree.text().unwrap_or_default(), name)?.typed(&[]))),
    ]),
    ("kube_oidc_auth", "cluster.oidc", &[
        ("kube_oidc_url", "cluster.oidc.issuer", Text),
        ("kube_oidc_client_id", "cluster.oidc.clientId", Text),
        ("kube_oidc_username_claim", "cluster.oidc.usernameClaim", Text),
        ("kube_oidc_username_prefix", "cluster.oidc.usernamePrefix", Custom(|name, tree| Ok(Some(text(name, tree)?).filter(|prefix| prefix != "-").unwrap_or_default().into()))),
        ("kube_oidc_groups_claim", "cluster.oidc.groupsClaim", Text),
        ("kube_oidc_groups_prefix", "cluster.oidc.groupsPrefix", Text),
    ]),
    ("kube_pod_security_use_default", "cluster.podSecurity", &[
        ("kube_pod_security_default_enforce", "cluster.podSecurity.enforce", Text),
        ("kube_pod_security_default_audit", "cluster.podSecurity.audit", Text),
        ("kube_pod_security_default_warn", "cluster.podSecurity.warn", Text),
        ("kube_pod_security_exemptions_namespaces", "cluster.podSecurity.exemptNamespaces", List),
        ("kube_pod_security_exemptions_usernames", "cluster.podSecurity.exemptUsers", List),
        ("kube_pod_security_exemptions_runtime_class_names", "cluster.podSecurity.exemptRuntimeClasses", List),
    ]),
];

/// Variables, and the value at which each asks for what nodebake does anyway.
const ALREADY_SATISFIED: [(&str, &str); 6] = [
    // nodebake makes no role for anonymous users, and no static files of the user `kube`.
    ("remove_anonymous_access", "true"),
    ("kube_owner", "root"),
    ("kube_cert_group", "root"),
    ("kube_apiserver_admission_control_config_file", "true"),
    ("etcd_deployment_type", "kubeadm"),
    ("kube_encrypt_secret_data", "false"),
];

pub fn is_already_satisfied(name: &str, value: &Tree) -> bool {
    let text = text(name, value).unwrap_or_default();
    ALREADY_SATISFIED.contains(&(name, &text))
}

pub fn cluster(scope: &Scope, settings: &mut Settings) -> Result<()> {
    for (name, section, rows) in SECTIONS {
        if let Some(from) = scope.switched_on(name)? {
            // kubespray gives groups no prefix unless it is told to.
            let start = if *name == "kube_oidc_auth" {
                json!({"groupsPrefix": ""})
            } else {
                json!({})
            };
            settings.push((section, Setting::new(name, start, &from)));
            settings.extend(scope.settings(rows)?);
        }
    }
    check_encryption(scope)?;
    audit_path(scope, settings)?;
    let name = "kubelet_rotate_server_certificates";
    if let Some(from) = scope.switched_on(name)? {
        settings.push((
            "cluster.kubeletServing",
            Setting::new(name, "verified", &from),
        ));
    }
    admission(scope, settings)
}

fn check_encryption(scope: &Scope) -> Result<()> {
    if scope.is_on("kube_encrypt_secret_data")? {
        for (name, only) in [
            ("kube_encryption_algorithm", "secretbox"),
            ("kube_encryption_resources", "secrets"),
        ] {
            if let Some(tree) = scope.stated(name)?
                && list(name, &tree)? != [only]
            {
                refuse!(
                    "{}: {name}: nodebake encrypts only Secrets, with secretbox; remove this, or turn kube_encrypt_secret_data off and give the API server your own encryption-provider-config",
                    tree.origin
                );
            }
        }
    }
    Ok(())
}

/// kubespray's `audit_log_path` is the pod's path, in a folder that is mounted from `audit_log_hostpath`.
fn audit_path(scope: &Scope, settings: &mut Settings) -> Result<()> {
    if scope.is_on("kubernetes_audit")?
        && let Some(from) = scope.first_stated(&["audit_log_path", "audit_log_hostpath"])?
    {
        let folder = scope.text_or_default("audit_log_hostpath")?;
        let file = scope.text_or_default("audit_log_path")?;
        if let Some((_, name)) = file.rsplit_once('/') {
            settings.push((
                "cluster.audit.path",
                Setting::new("audit_log_path", format!("{folder}/{name}"), &from),
            ));
        }
    }
    Ok(())
}

fn admission(scope: &Scope, settings: &mut Settings) -> Result<()> {
    let plugins = scope.stated("kube_apiserver_enable_admission_plugins")?;
    let plugins = plugins
        .map(|stated| list("kube_apiserver_enable_admission_plugins", &stated))
        .transpose()?;
    for (plugin, row) in ADMISSION {
        if plugins.iter().flatten().any(|enabled| enabled == plugin) {
            settings.extend(scope.settings(&[row])?);
        }
    }
    Ok(())
}

#[rustfmt::skip]
const ADMISSION: [(&str, Row); 2] = [
    ("EventRateLimit", ("kube_apiserver_admission_event_rate_limits", "cluster.admission.EventRateLimit.limits", Custom(limits))),
    ("PodNodeSelector", ("kube_apiserver_admission_plugins_podnodeselector_default_node_selector", "cluster.admission.PodNodeSelector.podNodeSelectorPluginConfig.clusterDefaultNodeSelector", Text)),
];

fn limits(name: &str, tree: &Tree) -> Result<Value> {
    let Kind::Map(limits) = &tree.kind else {
        refuse!(
            "{}: {name}: expected a map of limits, each with `type`, `qps` and `burst`",
            tree.origin
        );
    };
    let limit = |limit: &Tree| {
        let mut own = json!({"type": limit.get("type").and_then(Tree::text)});
        for (key, field) in [
            ("qps", "qps"),
            ("burst", "burst"),
            ("cache_size", "cacheSize"),
        ] {
            if let Some(number) = limit.get(key) {
                own[field] = Number.read(name, number.clone())?.typed(&[])?;
            }
        }
        Ok(own)
    };
    limits.values().map(limit).collect()
}

/// Adds a drop-in that limits the addresses that the kubelet may talk to, with systemd's own
/// firewall.
pub fn kubelet_unit(scope: &Scope, node: &mut Tree) -> Result<()> {
    let Some(from) = scope.switched_on("kubelet_systemd_hardening")? else {
        return Ok(());
    };
    let Some((addresses, _)) = scope
        .text("kubelet_secure_addresses")?
        .filter(|(addresses, _)| !addresses.contains('\n'))
    else {
        refuse!(
            "{}: kubelet_systemd_hardening: list the addresses that the kubelet may talk to in kubelet_secure_addresses, on one line: localhost, the pod subnet and the control plane",
            from.origin
        );
    };
    let content = format!("[Service]\nIPAddressDeny=any\nIPAddressAllow={addresses}\n");
    let path = "/etc/systemd/system/kubelet.service.d/30-addresses.conf";
    node.set(
        "files",
        json!([{"path": path, "content": content, "mode": "0600"}]),
        &from.origin,
    );
    Ok(())
}

/// Adds a kubeconfig for each webhook, and the API server's flag that names it.
pub fn webhooks(scope: &Scope, node: &mut Tree) -> Result<()> {
    for (name, flag) in [
        (
            "kube_webhook_token_auth",
            "authentication-token-webhook-config-file",
        ),
        (
            "kube_webhook_authorization",
            "authorization-webhook-config-file",
        ),
    ] {
        let Some(from) = scope.switched_on(name)? else {
            continue;
        };
        let Some((url, _)) = scope.text(&format!("{name}_url"))? else {
            refuse!(
                "{}: {name}: the webhook has no address; set {name}_url",
                from.origin
            );
        };
        let mut cluster = json!({"server": url, "insecure-skip-tls-verify": scope.is_on(&format!("{name}_url_skip_tls_verify"))?});
        if let Some((ca, _)) = scope.text(&format!("{name}_ca_data"))? {
            cluster["certificate-authority-data"] = ca.into();
        }
        let content = to_yaml(&json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "webhook", "cluster": cluster}],
            "users": [{"name": "api-server", "user": {}}],
            "contexts": [{"name": "webhook", "context": {"cluster": "webhook", "user": "api-server"}}],
            "current-context": "webhook",
        }))?;
        let path = format!(
            "{}/{}.yaml",
            scope.text_or_default("kube_config_dir")?,
            flag.trim_end_matches("-config-file")
        );
        node.set(
            "files",
            json!([{"path": path, "content": content, "mode": "0600"}]),
            &from.origin,
        );
        node.set(&format!("apiServer.extraArgs.{flag}"), path, &from.origin);
    }
    Ok(())
}
