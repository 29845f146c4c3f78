//! Encryption of Secrets at rest.

use anyhow::Result;
use nodebake_core::document::to_yaml;
use nodebake_core::plan::FileKind;
use serde_json::json;

use crate::node::state::{Cipher, Ciphers};
use crate::node::steps::kubernetes::{Args, joined};
use crate::node::steps::linux::pki::private;
use crate::node::steps::{Context, Entries};

/// This annotation of an API server's pod names its ciphers, of which the first encrypts. An update uses it to
/// check that every API server can read what any other writes.
pub const CIPHERS_ANNOTATION: &str = "nodebake/ciphers";
const FLAG: &str = "encryption-provider-config";

/// Writes the configuration, if there is or will be a key.
pub fn configure(cx: &Context, out: &mut Entries, args: &mut Args) -> Result<()> {
    let node = cx.node;
    let spec = &node.cluster.spec;
    let ciphers = cx.credentials.ciphers();
    let has_key = ciphers.is_none_or(|ciphers| ciphers.all != [Cipher::Plain]);
    let stated = node.cluster_settings().encryption.as_ref();
    let is_asked_for = stated.is_some_and(|settings| settings.enabled != Some(false));
    if node
        .spec
        .api_server
        .extra_args
        .0
        .keys()
        .any(|flag| crate::spec::flag_name(flag) == FLAG)
        && (has_key || is_asked_for)
    {
        let message = "this flag replaces nodebake's encryption, so the Secrets that are already encrypted could not be read; set cluster.encryption.enabled to false, and on a running cluster first go through `nodebake encryption rotate`";
        return Err(node.fault(&["apiServer", "extraArgs", FLAG], message));
    }
    let writes_plain = ciphers.is_some_and(|ciphers| ciphers.all.first() == Some(&Cipher::Plain));
    let is_changing = ciphers.is_some_and(|ciphers| ciphers.is_changing);
    if stated.is_some() && is_asked_for == writes_plain && !is_changing {
        let now = if writes_plain {
            "unencrypted"
        } else {
            "encrypted"
        };
        cx.warn(spec.warning(
            &["cluster", "encryption"],
            format!(
                "this state's cluster stores its Secrets {now}, and can change that only in phases"
            ),
            "run `nodebake encryption rotate`",
        ));
    }
    if !has_key {
        return Ok(());
    }
    let path = format!("{}/encryption.yaml", node.layout.certs);
    args.set(FLAG, &path);
    out.credential(
        path,
        private(&[]),
        FileKind::Secret,
        ciphers.map(configuration).transpose()?,
    )
}

/// The value of [`CIPHERS_ANNOTATION`], for an API server that has a key.
pub fn names(cx: &Context) -> Option<String> {
    let ciphers = cx
        .credentials
        .ciphers()
        .filter(|ciphers| ciphers.all != [Cipher::Plain])?;
    Some(joined(ciphers.all.iter().map(Cipher::name)))
}

fn configuration(ciphers: &Ciphers) -> Result<String> {
    let providers = ciphers.all.iter().map(|cipher| match cipher {
        Cipher::Plain => json!({"identity": {}}),
        Cipher::Key { name, secret } => {
            json!({"secretbox": {"keys": [{"name": name, "secret": secret}]}})
        }
    });
    to_yaml(&json!({
        "apiVersion": "apiserver.config.k8s.io/v1",
        "kind": "EncryptionConfiguration",
        "resources": [{"resources": ["secrets"], "providers": Vec::from_iter(providers)}],
    }))
}
