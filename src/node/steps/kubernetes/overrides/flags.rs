//! Reads a component's `extraArgs` by the types of its release.

use nodebake_core::error::nearest_names;
use nodebake_core::values::{Line, Taint, check_kubelet_label};
use serde_json::Value;

use super::limits::CHECK_THE_HELP;
use super::reader::Reader;
use super::types;
use crate::release::{Component, Presence};

/// The release tables come from Linux binaries, which lack these flags and the next.
const WINDOWS_SWITCHES: &[&str] = &["windows-service", "enable-dsr", "forward-healthcheck-vip"];
const WINDOWS_TEXT_FLAGS: &[&str] = &[
    "windows-priorityclass",
    "network-name",
    "source-vip",
    "root-hnsendpoint-name",
];

/// The flags whose fields cannot be told from their names.
#[rustfmt::skip]
const FIELDS: &[(&str, &str)] = &[
    ("anonymous-auth", "authentication.anonymous.enabled"),
    ("client-ca-file", "authentication.x509.clientCAFile"),
    ("conntrack-tcp-timeout-close-wait", "conntrack.tcpCloseWaitTimeout"),
    ("conntrack-tcp-timeout-established", "conntrack.tcpEstablishedTimeout"),
    ("conntrack-udp-timeout-stream", "conntrack.udpStreamTimeout"),
    ("contention-profiling", "enableContentionProfiling"),
    ("enable-dsr", "winkernel.enableDSR"),
    ("event-qps", "eventRecordQPS"),
    ("forward-healthcheck-vip", "winkernel.forwardHealthCheckVip"),
    ("image-gc-high-threshold", "imageGCHighThresholdPercent"),
    ("image-gc-low-threshold", "imageGCLowThresholdPercent"),
    ("kube-api-burst", "clientConnection.burst"),
    ("kube-api-content-type", "clientConnection.contentType"),
    ("kube-api-qps", "clientConnection.qps"),
    ("kubeconfig", "clientConnection.kubeconfig"),
    ("masquerade-all", "iptables.masqueradeAll"),
    ("network-name", "winkernel.networkName"),
    ("pod-bridge-interface", "detectLocal.bridgeInterface"),
    ("pod-interface-name-prefix", "detectLocal.interfaceNamePrefix"),
    ("pod-manifest-path", "staticPodPath"),
    ("profiling", "enableProfiling"),
    ("proxy-mode", "mode"),
    ("proxy-port-range", "portRange"),
    ("registry-qps", "registryPullQPS"),
    ("reserved-cpus", "reservedSystemCPUs"),
    ("root-hnsendpoint-name", "winkernel.rootHnsEndpointName"),
    ("rotate-server-certificates", "serverTLSBootstrap"),
    ("source-vip", "winkernel.sourceVip"),
    ("udp-timeout", "udpIdleTimeout"),
];

/// A field of a component's configuration file.
pub struct Field {
    pub path: &'static str,
    /// The field's type, as the release tables name it.
    pub kind: &'static str,
}

/// Returns the field that a flag sets.
pub fn field_of(component: Component, minor: u64, flag: &str) -> Option<Field> {
    let letters = |name: &'_ str| {
        name.bytes()
            .filter(u8::is_ascii_alphanumeric)
            .collect::<Vec<_>>()
    };
    let stated = FIELDS.iter().find(|(name, _)| *name == flag);
    let own = letters(flag);
    let is_named = |path: &str| {
        path.len() >= own.len()
            && path.len() <= flag.len() + 1
            && letters(path).eq_ignore_ascii_case(&own)
    };
    let mut fields = component.fields()?.of(minor);
    let (path, kind) = fields
        .find(|(path, _)| stated.is_some_and(|(_, field)| field == path) || is_named(path))?;
    Some(Field { path, kind })
}

/// Returns the type of a flag that only the Windows binaries have.
fn windows_kind(flag: &str) -> Option<&'static str> {
    if WINDOWS_SWITCHES.contains(&flag) {
        Some("bool")
    } else {
        WINDOWS_TEXT_FLAGS.contains(&flag).then_some("text")
    }
}

impl Reader<'_> {
    /// Returns the flag's values in the form that the component takes.
    pub(super) fn flag(&self, name: &str, keys: &[&str], values: &[Line]) -> Vec<String> {
        let kind = self.type_of(name, keys);
        let field = field_of(self.component, self.minor(), name);
        let limited = field.map_or(name, |field| field.path);
        let item = |item: &str| self.item(name, limited, kind, keys, item.trim());
        let read = |value: &Line| match kind {
            "words" | "pairs" | "gates" if value.is_empty() => Some(String::new()),
            "words" | "pairs" | "gates" => {
                let items = value.split(',').filter(|item| !item.trim().is_empty());
                Some(items.filter_map(item).collect::<Vec<_>>().join(","))
            }
            _ => {
                let value = types::as_text(&self.scalar(kind, limited, keys, value)?);
                self.scalar("text", &format!("--{name}"), keys, &value)
                    .map(|_| value)
            }
        };
        values.iter().filter_map(read).collect()
    }

    fn item(
        &self,
        flag: &str,
        limited: &str,
        kind: &str,
        keys: &[&str],
        item: &str,
    ) -> Option<String> {
        let items = format!("{limited}.*");
        if item.starts_with('-') && super::constraints::adds_up(self.component, flag) {
            return Some(item.to_owned());
        }
        let refuse = |why: &str| {
            self.refuse(keys, format!("{}: {why}", types::quote_unless_long(item)));
            None
        };
        if kind == "words" {
            return match item.parse::<Taint>() {
                Err(_) if flag == "register-with-taints" => {
                    refuse("write a taint as KEY[=VALUE]:EFFECT")
                }
                _ => Some(types::as_text(&self.scalar("text", &items, keys, item)?)),
            };
        }
        let sign = if ["eviction-hard", "eviction-soft"].contains(&flag) {
            '<'
        } else {
            '='
        };
        let Some((key, value)) = item.split_once(sign) else {
            return refuse(&format!("write each item as NAME{sign}VALUE"));
        };
        let key = key.trim();
        let value = value.trim();
        if let Some(why) = check_kubelet_label(key, value)
            .err()
            .filter(|_| flag == "node-labels")
        {
            return refuse(why);
        }
        let is_gate = kind == "gates";
        let value: Value =
            self.scalar(if is_gate { "bool" } else { "text" }, &items, keys, value)?;
        // `kube` is the only name that the control plane takes before a gate's, and the default.
        let key = key.strip_prefix("kube:").filter(|_| is_gate).unwrap_or(key);
        let (key, value) = self.map_entry(limited, keys, key, value)?;
        Some(format!("{key}{sign}{}", types::as_text(&value)))
    }

    /// Returns the flag's type, and reports a flag that the release does not have.
    fn type_of(&self, name: &str, keys: &[&str]) -> &'static str {
        let component = self.component;
        let minor = self.minor();
        let table = self.component.flags();
        let windows_kind = windows_kind(name);
        match (table.presence(name, minor), windows_kind) {
            (Presence::Has(_), _) if name == "register-with-taints" => return "words",
            (Presence::Has(kind), _) => return kind,
            (_, Some(kind)) if !self.cx.node.is_linux() => return kind,
            (_, Some(_)) => self.refuse(
                keys,
                format!("only the Windows build of {component} accepts --{name}; remove it"),
            ),
            (Presence::Gone(_) | Presence::Later(_), _) => {
                (component.lacks_flag(name, minor).iter()).for_each(|why| self.refuse(keys, why))
            }
            (Presence::Unsure, _) => self.warn(
                keys,
                format!("{component} --{name} was added or removed around 1.{minor}"),
                "check that this release has it",
            ),
            (Presence::Unknown, _) => {
                let has_the_flag = |other: &&Component| {
                    matches!(other.flags().presence(name, minor), Presence::Has(_))
                };
                let nearest = nearest_names(name, table.of(minor).map(|(known, _)| known));
                let remedy = match (Component::ALL.iter().find(has_the_flag), nearest.first()) {
                    (Some(other), _) => {
                        format!(
                            "{other} has that flag, so put it in {}.extraArgs",
                            other.section()
                        )
                    }
                    (None, Some(nearest)) => format!("did you mean `{nearest}`?"),
                    (None, None) => CHECK_THE_HELP.into(),
                };
                self.warn(
                    keys,
                    format!("nodebake knows no {component} flag --{name}"),
                    remedy,
                );
            }
        }
        "text"
    }
}
