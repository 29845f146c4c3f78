//! Kubeconfigs: one cluster, one user, one context.

use anyhow::Result;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use crate::document::to_yaml;
use crate::node::Node;
use crate::pki::Authority;
use crate::plan::FileKind;
use crate::steps::Context;
use crate::values::Endpoint;

/// Names the files of a client certificate and its key, and so holds no secret.
pub fn with_files(node: &Node, user: &str, cert: &str, key: &str) -> Result<String> {
    let ca = node.layout.cert(&Authority::Cluster.to_string());
    let cluster = json!({"server": node.api_endpoint()?.url(), "certificate-authority": ca});
    document(
        &node.shared().name,
        cluster,
        user,
        json!({"client-certificate": cert, "client-key": key}),
    )
}

/// For the leaf called `name` in the node's certificate directory.
pub fn for_leaf(node: &Node, name: &str) -> Result<String> {
    with_files(node, name, &node.layout.cert(name), &node.layout.key(name))
}

/// For TLS bootstrap, with the token itself unless the node reads it from a file.
/// `ca_file` and `token_file` are as the node's OS writes them.
pub fn for_bootstrap(
    cx: &Context,
    ca_file: &str,
    token_file: Option<&str>,
) -> Result<(FileKind, Option<String>)> {
    let cluster =
        json!({"server": cx.node.api_endpoint()?.url(), "certificate-authority": ca_file});
    let (kind, user) = match token_file {
        Some(file) => (FileKind::Configuration, Some(json!({"tokenFile": file}))),
        None => {
            let token = cx.credentials.token()?;
            (
                FileKind::Secret,
                token.map(|it| json!({"token": it.bearer()})),
            )
        }
    };
    let text =
        user.map(|user| document(&cx.node.shared().name, cluster, "kubelet-bootstrap", user));
    Ok((kind, text.transpose()?))
}

/// Holds everything, the key included.
pub fn embedding(
    cluster_name: &str,
    server: &Endpoint,
    ca: &str,
    user: &str,
    cert: &str,
    key: &str,
) -> Result<String> {
    let cluster =
        json!({"server": server.url(), "certificate-authority-data": STANDARD.encode(ca)});
    let pair = json!({"client-certificate-data": STANDARD.encode(cert), "client-key-data": STANDARD.encode(key)});
    document(cluster_name, cluster, user, pair)
}

pub fn document(
    cluster_name: &str,
    cluster: Value,
    user_name: &str,
    user: Value,
) -> Result<String> {
    let context = format!("{user_name}@{cluster_name}");
    to_yaml(&json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": cluster_name, "cluster": cluster}],
        "users": [{"name": user_name, "user": user}],
        "contexts": [{"name": context, "context": {"cluster": cluster_name, "user": user_name}}],
        "current-context": context,
    }))
}
