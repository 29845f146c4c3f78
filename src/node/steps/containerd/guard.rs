//! Refuses settings, in any format, that would make containerd disagree with the kubelet.

use nodebake_core::document::merge_patch;
use nodebake_core::oci::normalize;
use serde_json::Value;

use super::format::{CRI, Fault, Format, GRPC, IMAGES, RUNTIME, leaves};
use super::uses_systemd;
use crate::node::Node;

const SOCKETS: [&str; 2] = [
    "/run/containerd/containerd.sock",
    "/var/run/containerd/containerd.sock",
];

/// The keys that the kubelet depends on. Replacing a table above one of them would lose the key.
const NEEDED: [&[&str]; 4] = [
    &["plugins", CRI, "sandbox_image"],
    &["plugins", IMAGES, "pinned_images", "sandbox"],
    &["plugins", CRI, "containerd", "runtimes", "runc", "options"],
    &[
        "plugins",
        RUNTIME,
        "containerd",
        "runtimes",
        "runc",
        "options",
    ],
];

/// Merges `theirs` into `config`, unless it is refused.
pub fn merge(node: &Node, format: Format, config: &mut Value, theirs: &Value) -> Result<(), Fault> {
    check(node, theirs)?;
    merge_patch(config, &format.relocate(theirs)?);
    Ok(())
}

fn check(node: &Node, patch: &Value) -> Result<(), Fault> {
    for (keys, value) in leaves(patch) {
        if let Some(message) = objection(node, &keys, value) {
            return Err(Fault::at(&keys, message));
        }
    }
    Ok(())
}

/// Returns the reason for refusing this setting, or `None` if the setting is acceptable.
fn objection(node: &Node, keys: &[&str], value: &Value) -> Option<String> {
    let disagrees = |setting| {
        format!(
            "this must agree with the kubelet; remove it, and set {setting}, which configures both"
        )
    };
    let is_pause = |name| normalize(name) == normalize(&node.images.pause);
    let is_cri = |name: &Value| ["cri", CRI, IMAGES, RUNTIME].iter().any(|cri| name == cri);
    match keys {
        ["version"] => (!value
            .as_u64()
            .is_some_and(|number| (2..=4).contains(&number)))
        .then(|| "nodebake merges formats 2 to 4; write the settings in one of those".into()),
        ["plugins", name, ..] if !name.contains('.') => Some(format!(
            "`{name}` is a plugin's name in format 1; write its full name, as in plugins.\"{CRI}\""
        )),
        ["disabled_plugins"] => (value.as_array()?.iter().any(is_cri))
            .then(|| "the kubelet needs the CRI plugin; remove it from the list".into()),
        ["grpc", "address"] | ["plugins", GRPC, "address"] if node.is_linux() => (!SOCKETS
            .contains(&value.as_str()?))
        .then(|| "the kubelet and the import of images use the default socket; remove this".into()),
        ["plugins", CRI, "sandbox_image"] | ["plugins", IMAGES, "pinned_images", "sandbox"] => {
            (!value.as_str().is_some_and(is_pause)).then(|| disagrees("kubernetes.images.pause"))
        }
        ["plugins", CRI | RUNTIME, "systemd_cgroup"] => {
            (value == true).then(|| disagrees("cgroupDriver"))
        }
        [
            "plugins",
            CRI | RUNTIME,
            "containerd",
            "runtimes",
            _,
            "options",
            key,
        ] if key.eq_ignore_ascii_case("SystemdCgroup") => {
            (value != uses_systemd(node)).then(|| disagrees("cgroupDriver"))
        }
        _ => (!value.is_object() && NEEDED.iter().any(|needed| needed.starts_with(keys))).then(
            || {
                "this table has settings that the kubelet depends on; set individual keys within it"
                    .into()
            },
        ),
    }
}
