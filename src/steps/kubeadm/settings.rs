//! Tells of each setting that is kubeadm's to make, and so does nothing in an image.

use anyhow::Result;
use serde_json::{Value, json};

use super::KUBEADM;
use crate::document::{Origin, display_keys};
use crate::release::rules::KUBELET_DROP_INS;
use crate::report::Warning;
use crate::spec::{ClusterSpec, NodeSpec, Pki};
use crate::steps::{Builder, Context, Gate, Step};

pub const STEPS: &[Step] = &[Step {
    name: "kubeadm-settings",
    summary: "Warns of each setting that belongs in kubeadm's own configuration",
    tags: &["kubeadm"],
    gate: Gate::when(&[KUBEADM]),
    run: warn,
}];

const ON_THE_PATH: [&str; 4] = ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin"];

const NO_EFFECT: &str = "has no effect";

/// The keys of `cluster` that an image honours. Any other is kubeadm's, a new one included.
const HONOURED: &str = "networkPlugin calico etcd.version vip audit oidc podSecurity admission";
/// These go into `NO_PROXY`.
const WITH_PROXY: &str = "serviceSubnet podSubnet dnsDomain endpoint";

const NODE_KEYS: [&str; 13] = [
    "apiServer",
    "controllerManager",
    "dataDisk",
    "etcd",
    "join",
    "kubeProxy",
    "kubelet.readers",
    "paths.certs",
    "paths.config",
    "paths.manifests",
    "scheduler",
    "tokenFile",
    "user",
];

const IN_PART: [(&str, &str); 4] = [
    ("cluster.featureGates", "reaches only the kubelet"),
    ("cluster.nodePortRange", "only reserves the ports"),
    ("kubeProxy.enabled", "only picks kernel modules"),
    ("kubeProxy.mode", "only picks kernel modules"),
];

fn warn(cx: &Context, _: &mut Builder) -> Result<()> {
    let (node, spec) = (cx.node, &cx.node.cluster.spec);
    let tell = |origin: &Origin, path: &str| {
        let effect = IN_PART.iter().find(|(key, _)| is_within(path, key));
        let effect = effect.map_or(NO_EFFECT, |(_, effect)| effect);
        cx.warn(Warning::new(
            origin,
            format!("with `bootstrap: kubeadm`, {path} {effect}"),
            "set it in kubeadm's configuration",
        ));
    };
    let shared = json!({"cluster": spec.cluster, "pki": spec.pki});
    let defaults = json!({"cluster": ClusterSpec::default(), "pki": Pki::default()});
    for keys in changed(&shared, &defaults) {
        let path = display_keys(&keys);
        let is_in = |keys: &str| {
            keys.split(' ')
                .any(|key| is_within(&path, &format!("cluster.{key}")))
        };
        let is_honoured = is_in(HONOURED)
            || (is_in(WITH_PROXY) && node.spec.proxy.is_some())
            || (is_in("apiPort") && spec.cluster.vip.is_some());
        if is_in("encryption") {
            let message = "with `bootstrap: kubeadm` an image holds no secret, and so no key; give the key and the flag in kubeadm's configuration";
            cx.refuse(spec.fault(&keys, message));
        } else if !is_honoured {
            tell(spec.origin(&keys), &path);
        }
    }
    let own = serde_json::to_value(node.spec)?;
    for keys in changed(&own, &serde_json::to_value(NodeSpec::default())?) {
        let path = display_keys(&keys);
        let is_too_old =
            path == "kubelet.config" && node.is_linux() && !cx.under(&KUBELET_DROP_INS);
        if is_too_old || NODE_KEYS.iter().any(|key| is_within(&path, key)) {
            tell(node.origin(&keys), &path);
        }
    }
    if node.is_linux() && !ON_THE_PATH.contains(&node.layout.bin.as_str()) {
        cx.warn(node.warning(
            &["paths", "bin"],
            format!(
                "cloud-init and kubeadm look for programs on the PATH, which lacks {}",
                node.layout.bin
            ),
            "use /usr/local/bin or /usr/bin",
        ));
    }
    if node.is_linux() && node.images.pause != node.kubeadm_pause() {
        cx.warn(spec.warning(
            &["kubernetes", "images", "pause"],
            format!(
                "the runtime will use {}, but kubeadm asks for {}, so the image needs both",
                node.images.pause,
                node.kubeadm_pause()
            ),
            "remove this to use one",
        ));
    }
    Ok(())
}

fn is_within(path: &str, section: &str) -> bool {
    path.strip_prefix(section)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

/// The keys whose values are not the defaults. A free-form map, empty by default, counts as one.
fn changed<'a>(settings: &'a Value, defaults: &Value) -> Vec<Vec<&'a str>> {
    let mut found = Vec::new();
    for (key, value) in settings.as_object().into_iter().flatten() {
        match defaults.get(key) {
            Some(default) if default == value => {}
            Some(default) if default.as_object().is_some_and(|it| !it.is_empty()) => {
                let below = changed(value, default).into_iter();
                found.extend(below.map(|keys| [vec![key.as_str()], keys].concat()));
            }
            _ => found.push(vec![key.as_str()]),
        }
    }
    found
}
