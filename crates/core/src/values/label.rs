//! Labels and taints.

use super::parsed;
use super::text::{is_dns_name, only};

/// The labels below `kubernetes.io` and `k8s.io` that a kubelet may set, apart from those with its own prefixes.
const KUBELET_LABELS: [&str; 10] = [
    "kubernetes.io/hostname",
    "kubernetes.io/arch",
    "kubernetes.io/os",
    "beta.kubernetes.io/arch",
    "beta.kubernetes.io/os",
    "beta.kubernetes.io/instance-type",
    "failure-domain.beta.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone",
    "topology.kubernetes.io/region",
    "topology.kubernetes.io/zone",
];

parsed!(Taint(String), |text| {
    let (pair, effect) = text.rsplit_once(':').unwrap_or_default();
    let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
    let known = ["NoSchedule", "PreferNoSchedule", "NoExecute"].contains(&effect);
    if known && is_key(key) && is_value(value) {
        Ok(text.to_owned())
    } else {
        Err(format!(
            "{text:?} is not a taint; write KEY[=VALUE]:NoSchedule, :PreferNoSchedule or :NoExecute"
        ))
    }
});

pub fn check_label(key: &str, value: &str) -> Result<(), &'static str> {
    if is_key(key) && is_value(value) {
        Ok(())
    } else {
        Err("this is not a label: a name or value has up to 63 letters, digits, `-`, `_` and `.`")
    }
}

pub fn kubelet_may_set(key: &str) -> bool {
    let prefix = format!(".{}", key.split_once('/').unwrap_or_default().0);
    let within = |domains: [&str; 2]| domains.iter().any(|domain| prefix.ends_with(domain));
    !within([".kubernetes.io", ".k8s.io"])
        || within([".kubelet.kubernetes.io", ".node.kubernetes.io"])
        || KUBELET_LABELS.contains(&key)
}

/// Whether a kubelet can register with this label.
pub fn check_kubelet_label(key: &str, value: &str) -> Result<(), &'static str> {
    check_label(key, value)?;
    if kubelet_may_set(key) {
        Ok(())
    } else {
        Err(
            "the kubelet refuses to start with this label; use another prefix, or give it in `labels` of a static node with an address, for the control plane to set",
        )
    }
}

/// A name, with or without a DNS prefix.
fn is_key(text: &str) -> bool {
    let name = match text.split_once('/') {
        Some((prefix, name)) if is_dns_name(prefix) => name,
        _ => text,
    };
    !name.is_empty() && is_value(name)
}

fn is_value(text: &str) -> bool {
    let edge = |c: char| c.is_ascii_alphanumeric();
    text.is_empty()
        || (text.len() <= 63 && only(text, "_-.") && text.starts_with(edge) && text.ends_with(edge))
}
