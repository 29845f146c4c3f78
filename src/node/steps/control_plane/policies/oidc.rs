//! Logins by an OpenID Connect provider. The flags and the structured configuration give the same names.

use anyhow::Result;
use serde_json::{Value, json};

use super::{Policies, refuse_beside};
use crate::node::steps::kubernetes::{Args, merged};
use crate::node::steps::{Context, Entries};
use crate::release::rules;
use crate::spec::Oidc;

/// The structured configuration accepts all of these algorithms, while the flags default to RS256 alone.
const ALGORITHMS: &str = "RS256,RS384,RS512,ES256,ES384,ES512,PS256,PS384,PS512";

pub fn write(cx: &Context, out: &mut Entries, policies: &mut Policies) -> Result<()> {
    let node = cx.node;
    let spec = &node.cluster.spec;
    let Some(oidc) = &spec.cluster.oidc else {
        return Ok(());
    };
    refuse_beside(cx, &["authentication-config", "oidc-*"], "cluster.oidc")?;
    if oidc.client_id.is_empty() {
        return Err(spec.fault(
            &["cluster", "oidc", "clientId"],
            "it is empty; give the ID that the provider has for this cluster",
        ));
    }
    if (node.spec.proxy.iter()).any(|proxy| proxy.control_plane.is_none() && proxy.has_password()) {
        cx.warn(node.warning(
            &["proxy"],
            "the proxy has a password, so the API server does not use the proxy, and must reach the OIDC provider directly",
            "set `controlPlane` to false if the API server can reach the provider directly, and otherwise to true",
        ));
    }
    let claims = Claims::of(oidc);
    let ca = cx
        .user_files
        .oidc_ca
        .as_ref()
        .map(|certificates| certificates.concat());
    if cx.is_under_rule(&rules::STRUCTURED_AUTHENTICATION) {
        let config = structured_config(cx, oidc, &claims, ca.as_deref())?;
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
    set_flags(oidc, &claims, &mut policies.args);
    Ok(())
}

/// The claims of a token that give the user's name and groups.
struct Claims<'a> {
    username: Mapping<'a>,
    groups: Option<Mapping<'a>>,
}

/// A claim, and what the API server puts before its value.
struct Mapping<'a> {
    claim: &'a str,
    prefix: String,
}

impl<'a> Claims<'a> {
    fn of(oidc: &'a Oidc) -> Self {
        let claim = oidc.username_claim.as_deref().unwrap_or("sub");
        let prefix = match oidc.username_prefix.as_deref() {
            Some(prefix) => prefix.to_owned(),
            None if claim == "email" => String::new(),
            None => format!("{}#", oidc.issuer),
        };
        let groups = oidc.groups_claim.as_deref().map(|claim| Mapping {
            claim,
            prefix: oidc.groups_prefix.as_deref().unwrap_or("oidc:").to_owned(),
        });
        Self {
            username: Mapping { claim, prefix },
            groups,
        }
    }
}

fn structured_config(
    cx: &Context,
    oidc: &Oidc,
    claims: &Claims,
    ca: Option<&str>,
) -> Result<Value> {
    let required: Vec<_> = oidc
        .required_claims
        .iter()
        .map(|(claim, value)| json!({"claim": claim, "requiredValue": value}))
        .collect();
    let to_json = |mapping: &Mapping| json!({"claim": mapping.claim, "prefix": mapping.prefix});
    let authenticator = json!({
        "issuer": {"url": oidc.issuer, "audiences": [oidc.client_id], "certificateAuthority": ca},
        "claimValidationRules": required,
        "claimMappings": {
            "username": to_json(&claims.username),
            "groups": claims.groups.as_ref().map(to_json),
        },
    });
    let version = if cx.is_under_rule(&rules::AUTHENTICATION_V1) {
        "v1"
    } else {
        "v1beta1"
    };
    Ok(json!({
        "apiVersion": format!("apiserver.config.k8s.io/{version}"),
        "kind": "AuthenticationConfiguration",
        "jwt": [merged(authenticator, &Default::default())?],
    }))
}

fn set_flags(oidc: &Oidc, claims: &Claims, args: &mut Args) {
    let prefix = claims.username.prefix.as_str();
    // The API server reads a prefix of `-` as no prefix.
    args.set("oidc-issuer-url", &oidc.issuer)
        .set("oidc-client-id", &oidc.client_id)
        .set("oidc-signing-algs", ALGORITHMS)
        .set("oidc-username-claim", claims.username.claim)
        .set(
            "oidc-username-prefix",
            if prefix.is_empty() { "-" } else { prefix },
        );
    if let Some(groups) = &claims.groups {
        args.set("oidc-groups-claim", groups.claim)
            .set("oidc-groups-prefix", &groups.prefix);
    }
    let required: Vec<_> = oidc
        .required_claims
        .iter()
        .map(|(claim, value)| format!("{claim}={value}"))
        .collect();
    args.set_all("oidc-required-claim", &required);
}
