//! Kubeconfigs: one cluster, one user, one context.

use anyhow::Result;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use nodebake_core::document::to_yaml;
use nodebake_core::plan::FileKind;
use nodebake_core::values::Endpoint;
use serde_json::{Value, json};

use crate::node::Node;
use crate::node::steps::Context;

/// Names the files of a client certificate and its key, and so holds no secret.
pub fn with_files(node: &Node, ca: &str, user: &str, cert: &str, key: &str) -> Result<String> {
    on_node(
        node,
        ca,
        user,
        json!({"client-certificate": cert, "client-key": key}),
    )
}

fn on_node(node: &Node, ca_file: &str, user_name: &str, user: Value) -> Result<String> {
    let cluster = json!({"server": node.api_endpoint()?.url(), "certificate-authority": ca_file});
    document(&node.cluster_settings().name, cluster, user_name, user)
}

/// The kubeconfig for TLS bootstrap. It holds the token unless the node reads that from a file.
/// `ca_file` and `token_file` are as the node's OS writes them.
pub fn for_bootstrap(
    cx: &Context,
    ca_file: &str,
    token_file: Option<&str>,
) -> Result<(FileKind, Option<String>)> {
    let (kind, user) = match token_file {
        Some(file) => (FileKind::Configuration, Some(json!({"tokenFile": file}))),
        None => {
            let token = cx.credentials.token()?;
            (
                FileKind::Secret,
                token.map(|token| json!({"token": token.bearer()})),
            )
        }
    };
    let text = user.map(|user| on_node(cx.node, ca_file, "kubelet-bootstrap", user));
    Ok((kind, text.transpose()?))
}

/// A kubeconfig that holds the certificates and the key themselves.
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

fn document(cluster_name: &str, cluster: Value, user_name: &str, user: Value) -> Result<String> {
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
