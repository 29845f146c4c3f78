//! The settings that the node's `provider` needs, as its `Platform` lists them.

use anyhow::Result;
use nodebake_core::plan::{Effect, OnChange};
use nodebake_core::platform::{InitSystem, OsFamily, Provider};
use nodebake_core::secrets::Secrecy;
use serde_json::json;

use super::services::require_systemd;
use crate::node::provider::Platform;
use crate::node::steps::gate::conditions;
use crate::node::steps::kubernetes::kubelet::{
    CREDENTIAL_CONFIG as CONFIG, CREDENTIAL_PROGRAMS as PROGRAMS,
};
use crate::node::steps::linux::install_unit;
use crate::node::steps::when::LINUX;
use crate::node::steps::{ARTIFACTS, Builder, Context, Gate, Step};
use crate::release::rules::CREDENTIAL_PROVIDERS;

conditions! {
    PROVIDER: "a `provider`", |node| node.spec.provider.is_some();
    CLOUD: "`cloud`", |node| node.spec.cloud.external || node.spec.cloud.credential_provider;
    CREDENTIALS: "`cloud.credentialProvider`", |node| node.spec.cloud.credential_provider;
}

pub const STEPS: &[Step] = &[
    Step {
        name: "provider",
        summary: "cloud-init's data sources, and the platform's own settings",
        tags: &["site"],
        gate: Gate::when(&[LINUX, PROVIDER]),
        run: machine,
    },
    Step {
        name: "cloud",
        summary: "Checks `cloud` against the `provider`, and configures the credential provider",
        tags: &["provider", "kubelet"],
        gate: Gate::when(&[LINUX, CLOUD]),
        run: cloud,
    },
    Step {
        name: "credential-provider",
        summary: "The credential provider's program",
        tags: &["provider", "kubelet", ARTIFACTS],
        gate: Gate::when(&[LINUX, CREDENTIALS]),
        run: |cx, out| match cx
            .node
            .platform()
            .and_then(|platform| platform.credentials.as_ref())
        {
            Some(credentials) => {
                let path = format!("{PROGRAMS}/{}", credentials.program);
                out.on_change(OnChange::NOTHING)
                    .program(path, credentials.program)
            }
            None => Ok(()),
        },
    },
];

fn machine(cx: &Context, out: &mut Builder) -> Result<()> {
    let out = &mut out.on_change(Effect::Reboot);
    let node = cx.node;
    let Some(platform) = node.platform() else {
        return Ok(());
    };
    let own = |path: &str| {
        node.spec
            .files
            .iter()
            .any(|file| file.path.0.as_str() == path)
    };
    for (path, text) in platform.files.iter().filter(|(path, _)| !own(path)) {
        out.file(path, 0o644, *text)?;
    }
    if !platform.data_sources.is_empty() {
        // cloud-init's first stage reads this with a shell, and so needs it on one line.
        let text = format!(
            "datasource_list: [{}, None]\n",
            platform.data_sources.join(", ")
        );
        out.file(
            "/etc/cloud/cloud.cfg.d/zz-nodebake-provider.cfg",
            0o644,
            text,
        )?;
    }
    if let Some(unit) = platform.red_hat_agent
        && node.os_family == OsFamily::Redhat
        && node.init_system == InitSystem::Systemd
    {
        // A link would dangle on a base that gets no agent, where this does no harm.
        let path = "/etc/systemd/system/multi-user.target.d/nodebake-agent.conf";
        out.file(path, 0o644, format!("[Unit]\nWants={unit}\n"))?;
    }
    if let Some(address) = platform.guarded_address {
        require_systemd(node, "provider")?;
        install_unit(
            cx,
            &mut out.on_change(Effect::restart_service("nodebake-guard")),
            "nodebake-guard.service",
            json!({"address": address}),
        )?;
    }
    let is_for_cluster_api = !node.cluster.has_static_bootstrap() && node.spec.is_generic();
    if node.spec.provider == Some(Provider::Azure)
        && is_for_cluster_api
        && !node.spec.cloud.credential_provider
    {
        cx.warn(node.warning(
            &["provider"],
            format!("Cluster API's templates for Azure point the kubelet at {CONFIG}, and the kubelet exits if that file is missing"),
            "set cloud.credentialProvider, or take the two flags out of your template",
        ));
    }
    Ok(())
}

fn cloud(cx: &Context, out: &mut Builder) -> Result<()> {
    let node = cx.node;
    let Some(provider) = node.spec.provider else {
        return Err(node.fault(
            &["cloud"],
            "this needs a `provider`; set one, or remove this",
        ));
    };
    if node.spec.cloud.external && !Platform::of(provider).has_controller {
        let message = format!(
            "{provider} has no cloud controller manager, so the node would run no pod; remove this"
        );
        return Err(node.fault(&["cloud", "external"], message));
    }
    let keys = ["cloud", "credentialProvider"];
    let credentials = match &Platform::of(provider).credentials {
        _ if !node.spec.cloud.credential_provider => return Ok(()),
        None => {
            return Err(node.fault(
                &keys,
                format!("{provider} has no credential provider; remove this"),
            ));
        }
        Some(credentials) => credentials,
    };
    if !cx.is_under_rule(&CREDENTIAL_PROVIDERS) {
        let message = format!(
            "this needs Kubernetes {}; remove it",
            CREDENTIAL_PROVIDERS.span
        );
        return Err(node.fault(&keys, message));
    }
    let config = json!({
        "apiVersion": "kubelet.config.k8s.io/v1",
        "kind": "CredentialProviderConfig",
        "providers": [{
            "name": credentials.program,
            "apiVersion": "credentialprovider.kubelet.k8s.io/v1",
            "defaultCacheDuration": "10m",
            "matchImages": credentials.registries,
            "args": credentials.args,
        }],
    });
    out.on_change(Effect::RestartKubelet)
        .yaml(CONFIG, &config, Secrecy::Public)
}
