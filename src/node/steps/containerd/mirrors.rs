//! Registry mirrors, and the rest of containerd's `registry` table.

use anyhow::Result;
use nodebake_core::document::merge_patch;
use nodebake_core::facts::BaseFacts;
use serde_json::{Value, json};

use super::format::{Format, leaves};
use crate::node::Node;
use crate::release::Version;

/// Each registry that has mirrors, and its `hosts.toml`.
pub fn hosts_files(node: &Node, version: Option<&Version>) -> Result<Vec<(String, String)>> {
    let mut files = Vec::new();
    for (registry, urls) in &node.spec.containerd.mirrors {
        // containerd reads `hosts.toml` from 1.5, and the `_default` folder from 1.7.
        let since = if &**registry == "_default" { 7 } else { 5 };
        if let Some(version) = version.filter(|version| version.triple() < (1, since, 0)) {
            let message = format!(
                "containerd {version} would ignore this; use 1.{since} or later, or remove it"
            );
            return Err(node.fault(&["containerd", "mirrors", registry], message));
        }
        // containerd tries the hosts in the order of the file, so each is serialised by itself.
        let mut seen = Vec::new();
        let mut tables = Vec::new();
        for url in urls.iter().map(|url| url.trim_end_matches('/')) {
            if !seen.contains(&url) {
                seen.push(url);
                tables.push(toml::to_string(&host(url))?);
            }
        }
        files.push((registry.to_string(), tables.join("\n")));
    }
    Ok(files)
}

fn host(url: &str) -> Value {
    // containerd appends `/v2` to a URL. A URL that already has `/v2`, as Harbor's do, names the API's root.
    let is_api_root = url.split('/').skip(3).any(|name| name == "v2");
    json!({"host": {url: {"capabilities": ["pull", "resolve"], "override_path": is_api_root}}})
}

fn registry(format: Format, config: &Value) -> Vec<(Vec<&str>, &Value)> {
    let pointer = format!("/plugins/{}/registry", format.image_plugin());
    config.pointer(&pointer).map(leaves).unwrap_or_default()
}

/// Points `config_path` at `certs.d`, unless the user has the older registry keys. containerd refuses
/// `config_path` together with those keys.
pub fn set_config_path(
    node: &Node,
    format: Format,
    version: Option<&Version>,
    hosts_dir: &str,
    config: &mut Value,
) -> Result<()> {
    let settings = registry(format, config);
    let has_older_keys = settings
        .iter()
        .any(|(keys, _)| matches!(keys[..], ["mirrors", _, ..] | ["configs", _, "tls", ..]));
    let theirs = settings
        .iter()
        .find(|(keys, _)| keys == &["config_path"])
        .and_then(|(_, path)| path.as_str())
        .filter(|path| !path.is_empty());
    let path = theirs.unwrap_or(if has_older_keys { "" } else { hosts_dir });
    if !node.spec.containerd.mirrors.is_empty() && !path.contains(hosts_dir) {
        let message = format!(
            "containerd would not read these mirrors from {hosts_dir}; remove registry.mirrors, registry.configs.*.tls and registry.config_path from its configuration"
        );
        return Err(node.fault(&["containerd", "mirrors"], message));
    }
    if has_older_keys && !path.is_empty() {
        let message = "containerd refuses registry.config_path together with registry.mirrors or registry.configs.*.tls; keep one of them";
        return Err(node.fault(&["containerd"], message));
    }
    let mut settings = json!({"registry": {"config_path": path}});
    // A base that has not been read yet may tell the version.
    let has_unknown_version = version.is_none() && !matches!(node.base, BaseFacts::Unknown);
    // On Windows a colon follows the drive's letter.
    if node.is_linux() && path.contains(':') {
        if format.pulls_by_transfer_service() {
            settings["use_local_image_pull"] = json!(true);
        } else if has_unknown_version && !node.spec.containerd.mirrors.is_empty() {
            let message = format!(
                "from 2.1 containerd would not read these mirrors, because registry.config_path is a list; set it to {hosts_dir}, or set containerd.version"
            );
            return Err(node.fault(&["containerd", "mirrors"], message));
        }
    }
    let patch = json!({"plugins": {format.image_plugin(): settings}});
    merge_patch(config, &patch);
    Ok(())
}

pub fn has_credentials(format: Format, config: &Value) -> bool {
    registry(format, config).iter().any(|(keys, _)| {
        matches!(
            keys[..],
            ["auths" | "headers", _, ..] | ["configs", _, "auth", ..]
        )
    })
}
