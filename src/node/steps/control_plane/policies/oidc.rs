//! Logins by an OpenID Connect provider. The flags and the structured configuration give the same names.

use anyhow::Result;
use serde_json::json;

use super::{Policies, refuse_beside};
use crate::node::steps::kubernetes::merged;
use crate::node::steps::{Context, Entries};
use crate::release::rules;

/// The structured configuration takes them all, and the flags only RS256 unless they are told.
const ALGORITHMS: &str = "RS256,RS384,RS512,ES256,ES384,ES512,PS256,PS384,PS512";

pub fn write(cx: &Context, out: &mut Entries, policies: &mut Policies) -> Result<()> {
    let (node, spec) = (cx.node, &cx.node.cluster.spec);
    let Some(oidc) = &spec.cluster.oidc else {
        return Ok(());
    };
    refuse_beside(cx, "authentication-config oidc-*", "cluster.oidc")?;
    if oidc.client_id.is_empty() {
        return Err(spec.fault(
            &["cluster", "oidc", "clientId"],
            "it is empty; give the ID that the provider has for this cluster",
        ));
    }
    if (node.spec.proxy.iter()).any(|proxy| proxy.control_plane.is_none() && proxy.has_password()) {
        cx.warn(node.warning(
            &["proxy"],
            "it has a password, so the API server does not get it, and must reach the OIDC provider directly",
            "set `controlPlane` to false if it can, and else to true",
        ));
    }
    let claim = oidc.username_claim.as_deref().unwrap_or("sub");
    let usual = if claim == "email" {
        String::new()
    } else {
        format!("{}#", oidc.issuer)
    };
    let prefix = oidc.username_prefix.as_deref().unwrap_or(&usual);
    let groups = (oidc.groups_claim.as_deref())
        .map(|claim| (claim, oidc.groups_prefix.as_deref().unwrap_or("oidc:")));
    let ca = cx.user_files.oidc_ca.as_ref().map(|certificates| certificates.concat());
    if cx.under(&rules::STRUCTURED_AUTHENTICATION) {
        let required = (oidc.required_claims.iter())
            .map(|(claim, value)| json!({"claim": claim, "requiredValue": value}));
        let authenticator = json!({
            "issuer": {"url": oidc.issuer, "audiences": [oidc.client_id], "certificateAuthority": ca},
            "claimValidationRules": Vec::from_iter(required),
            "claimMappings": {
                "username": {"claim": claim, "prefix": prefix},
                "groups": groups.map(|(claim, prefix)| json!({"claim": claim, "prefix": prefix})),
            },
        });
        let version = if cx.under(&rules::AUTHENTICATION_V1) {
            "v1"
        } else {
            "v1beta1"
        };
        let config = json!({
            "apiVersion": format!("apiserver.config.k8s.io/{version}"),
            "kind": "AuthenticationConfiguration",
            "jwt": [merged(authenticator, &Default::default())?],
        });
        return policies.configure(
            cx,
            out,
            "authentication-config",
            "authentication.yaml",
            "oidc",
            &config,
        );
    }
    if let Some(ca) = ca {
        let path = policies.path(cx, "oidc-ca.pem");
        policies.args.set("oidc-ca-file", &path);
        out.file(path, 0o644, ca)?;
    }
    let args = &mut policies.args;
    args.set("oidc-issuer-url", &oidc.issuer)
        .set("oidc-client-id", &oidc.client_id)
        .set("oidc-signing-algs", ALGORITHMS)
        .set("oidc-username-claim", claim)
        .set(
            "oidc-username-prefix",
            if prefix.is_empty() { "-" } else { prefix },
        );
    if let Some((claim, prefix)) = groups {
        args.set("oidc-groups-claim", claim)
            .set("oidc-groups-prefix", prefix);
    }
    let required = (oidc.required_claims.iter()).map(|(claim, value)| format!("{claim}={value}"));
    args.set_all("oidc-required-claim", &Vec::from_iter(required));
    Ok(())
}
