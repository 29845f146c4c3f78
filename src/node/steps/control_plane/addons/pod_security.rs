//! Warns of an add-on's pods that the Pod Security Standards of their namespace would keep out.

use nodebake_core::document::manifest::{items, text};
use nodebake_core::report::Warning;
use serde_json::Value;

use crate::node::inputs::manifests::containers;
use crate::node::steps::Context;
use crate::release::rules;
use crate::spec::PodLevel;

const ENFORCE_LABEL: &str = "pod-security.kubernetes.io/enforce";

struct Rule {
    /// The rule's name in the API server's own message.
    name: &'static str,
    /// The least strict level that has the rule.
    level: PodLevel,
    is_broken: fn(&Value) -> bool,
}

const fn baseline(name: &'static str, is_broken: fn(&Value) -> bool) -> Rule {
    Rule {
        name,
        level: PodLevel::Baseline,
        is_broken,
    }
}

const fn restricted(name: &'static str, is_broken: fn(&Value) -> bool) -> Rule {
    Rule {
        name,
        level: PodLevel::Restricted,
        is_broken,
    }
}

/// The rules of the Pod Security Standards. `seccompProfile` appears twice, because the API server uses that
/// name at both levels.
/// A test in `tests/suite/boot/addons.rs` compares these rules with those of the real API server.
const RULES: [Rule; 15] = [
    baseline("host namespaces", |pod| {
        ["hostNetwork", "hostPID", "hostIPC"]
            .iter()
            .any(|key| pod["spec"][key] == true)
    }),
    baseline("privileged", |pod| {
        container_contexts(pod).any(|context| context["privileged"] == true)
    }),
    baseline("non-default capabilities", |pod| {
        added_capabilities(pod).any(|name| !DEFAULT_CAPABILITIES.contains(&name))
    }),
    baseline("hostPath volumes", |pod| {
        items(pod, "/spec/volumes").any(|volume| volume["hostPath"].is_object())
    }),
    baseline("hostPort", |pod| {
        let mut ports = containers(pod).flat_map(|container| items(container, "/ports"));
        ports.any(|port| port["hostPort"].as_u64().is_some_and(|number| number > 0))
    }),
    baseline("forbidden AppArmor profile", is_unconfined_by_apparmor),
    baseline("seLinuxOptions", |pod| {
        all_contexts(pod).any(has_custom_selinux)
    }),
    baseline("seccompProfile", |pod| {
        all_contexts(pod).any(|context| context["seccompProfile"]["type"] == "Unconfined")
    }),
    baseline("forbidden sysctls", |pod| {
        let mut names =
            items(pod, "/spec/securityContext/sysctls").filter_map(|sysctl| text(sysctl, "/name"));
        names.any(|name| !SAFE_SYSCTLS.contains(&name))
    }),
    restricted("restricted volume types", |pod| {
        let mut keys = items(pod, "/spec/volumes")
            .filter_map(Value::as_object)
            .flat_map(|volume| volume.keys());
        keys.any(|key| key != "name" && !SAFE_VOLUMES.contains(&key.as_str()))
    }),
    restricted("allowPrivilegeEscalation != false", |pod| {
        container_contexts(pod).any(|context| context["allowPrivilegeEscalation"] != false)
    }),
    restricted("runAsNonRoot != true", |pod| {
        effective(pod, "runAsNonRoot").any(|value| value != true)
    }),
    restricted("runAsUser=0", |pod| {
        all_contexts(pod).any(|context| context["runAsUser"] == 0)
    }),
    restricted("seccompProfile", |pod| {
        effective(pod, "seccompProfile").any(Value::is_null)
    }),
    restricted("unrestricted capabilities", |pod| {
        let drops_all =
            |context: &Value| items(context, "/capabilities/drop").any(|name| name == "ALL");
        !container_contexts(pod).all(drops_all)
            || added_capabilities(pod).any(|name| name != "NET_BIND_SERVICE")
    }),
];

#[rustfmt::skip]
const DEFAULT_CAPABILITIES: [&str; 13] = [
    "AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "MKNOD", "NET_BIND_SERVICE", "SETFCAP", "SETGID", "SETPCAP",
    "SETUID", "SYS_CHROOT",
];
#[rustfmt::skip]
const SAFE_VOLUMES: [&str; 9] = [
    "configMap", "csi", "downwardAPI", "emptyDir", "ephemeral", "image", "persistentVolumeClaim", "projected", "secret",
];
#[rustfmt::skip]
const SAFE_SYSCTLS: [&str; 12] = [
    "kernel.shm_rmid_forced", "net.ipv4.ip_local_port_range", "net.ipv4.ip_local_reserved_ports", "net.ipv4.ip_unprivileged_port_start",
    "net.ipv4.ping_group_range", "net.ipv4.tcp_fin_timeout", "net.ipv4.tcp_keepalive_intvl", "net.ipv4.tcp_keepalive_probes",
    "net.ipv4.tcp_keepalive_time", "net.ipv4.tcp_rmem", "net.ipv4.tcp_syncookies", "net.ipv4.tcp_wmem",
];
const SELINUX_TYPES: [&str; 4] = [
    "container_engine_t",
    "container_init_t",
    "container_kvm_t",
    "container_t",
];

/// The security context of each container, which is null where it has none.
fn container_contexts(pod: &Value) -> impl Iterator<Item = &Value> {
    containers(pod).map(|container| &container["securityContext"])
}

fn all_contexts(pod: &Value) -> impl Iterator<Item = &Value> {
    container_contexts(pod).chain([&pod["spec"]["securityContext"]])
}

/// For each container its own value of the key, or else the pod's.
fn effective<'a>(pod: &'a Value, key: &'a str) -> impl Iterator<Item = &'a Value> {
    container_contexts(pod).map(move |context| match &context[key] {
        Value::Null => &pod["spec"]["securityContext"][key],
        own => own,
    })
}

fn added_capabilities(pod: &Value) -> impl Iterator<Item = &str> {
    container_contexts(pod)
        .flat_map(|context| items(context, "/capabilities/add"))
        .filter_map(Value::as_str)
}

fn is_unconfined_by_apparmor(pod: &Value) -> bool {
    let mut annotations = pod["metadata"]["annotations"]
        .as_object()
        .into_iter()
        .flatten();
    annotations.any(|(key, value)| {
        key.starts_with("container.apparmor.security.beta") && value == "unconfined"
    }) || all_contexts(pod).any(|context| context["appArmorProfile"]["type"] == "Unconfined")
}

fn has_custom_selinux(context: &Value) -> bool {
    let option = |key: &str| text(&context["seLinuxOptions"], key);
    option("/user").or(option("/role")).is_some()
        || option("/type").is_some_and(|kind| !SELINUX_TYPES.contains(&kind))
}

/// Returns the level that is enforced in the namespace, or `None` if the namespace is exempt or has no level.
fn enforced_level(cx: &Context, namespace: &str) -> Option<PodLevel> {
    let settings = cx.node.cluster_settings().pod_security.as_ref();
    // With `cluster.podSecurity`, nodebake always exempts kube-system.
    if settings.is_some_and(|settings| {
        namespace == "kube-system"
            || settings
                .exempt_namespaces
                .iter()
                .any(|exempt| &**exempt == namespace)
    }) {
        return None;
    }
    let objects = cx.user_files.addons.iter().flat_map(|addon| &addon.objects);
    let mut declarations =
        objects.filter(|object| object.kind == "Namespace" && object.name == namespace);
    // The last declaration of the namespace is applied last, so its label wins.
    let label = declarations.next_back().and_then(|object| {
        serde_json::from_value(object.value["metadata"]["labels"][ENFORCE_LABEL].clone()).ok()
    });
    label.or(settings.map(|settings| settings.enforce))
}

pub fn warn_of_rejected_pods(cx: &Context) {
    if !cx.is_under_rule(&rules::POD_SECURITY) {
        return;
    }
    let settings = cx.node.cluster_settings().pod_security.iter();
    let exempt_classes: Vec<&str> = settings
        .flat_map(|settings| &settings.exempt_runtime_classes)
        .map(|class| &**class)
        .collect();
    for addon in cx.user_files.addons.iter() {
        for object in &addon.objects {
            let is_not_exempt = |pod: &&Value| {
                text(pod, "/spec/runtimeClassName")
                    .is_none_or(|class| !exempt_classes.contains(&class))
            };
            let namespace = addon.namespace_of(object);
            let Some((pod, level)) = object
                .pod()
                .filter(is_not_exempt)
                .and_then(|pod| Some((pod, enforced_level(cx, namespace)?)))
            else {
                continue;
            };
            // The restricted level includes every rule of the baseline level.
            let applies = |rule: &&Rule| level == PodLevel::Restricted || level == rule.level;
            let broken: Vec<&str> = RULES
                .iter()
                .filter(applies)
                .filter(|rule| (rule.is_broken)(pod))
                .map(|rule| rule.name)
                .collect();
            if !broken.is_empty() {
                let cause = format!(
                    "{} {} would get no pods, because it violates the pod security level `{level}`: {}",
                    object.kind,
                    object.name,
                    broken.join(", ")
                );
                let remedy = format!(
                    "add {namespace} to cluster.podSecurity.exemptNamespaces, or give it the label `{ENFORCE_LABEL}: privileged`"
                );
                cx.warn(Warning::new(&object.place, cause, remedy));
            }
        }
    }
}
