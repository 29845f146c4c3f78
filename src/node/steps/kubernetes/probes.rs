//! How the kubelet and an update check that a static pod is healthy.

use std::net::{IpAddr, Ipv4Addr};

use nodebake_core::plan::Health;
use nodebake_core::values::Endpoint;
use serde_json::{Value, json};

use super::Args;
use crate::node::steps::Context;
use crate::release::rules;

pub struct Probes {
    pub scheme: &'static str,
    pub server: Endpoint,
    /// The liveness path. It is `None` if a request without credentials is refused, so that only the port can be tried.
    pub live: Option<&'static str>,
    pub ready: Option<&'static str>,
}

impl Probes {
    /// The probes of a Kubernetes component with these flags, or `None` if it serves nothing.
    /// A component without `/livez` and `/readyz` has only `/healthz`.
    pub fn of(args: &Args, default_port: u16, has_livez: bool) -> Option<Self> {
        let port = args
            .get("secure-port")
            .map_or(Some(default_port), |port| port.parse().ok())?;
        let address = args
            .get("bind-address")
            .and_then(|address| address.parse::<IpAddr>().ok());
        let address = address.filter(|address| !address.is_unspecified());
        let live = if has_livez { "/livez" } else { "/healthz" };
        let ready = has_livez.then_some("/readyz");
        let allowed = args.items("authorization-always-allow-paths");
        let is_allowed = |path: &&str| {
            allowed.is_empty()
                || allowed
                    .iter()
                    .any(|pattern| pattern == path || pattern == "/*")
        };
        (port != 0).then(|| Self {
            scheme: "HTTPS",
            server: Endpoint::new(address.unwrap_or(Ipv4Addr::LOCALHOST.into()), port),
            live: Some(live).filter(is_allowed),
            ready: ready.filter(is_allowed),
        })
    }

    pub fn without_requests(self) -> Self {
        Self {
            live: None,
            ready: None,
            ..self
        }
    }

    pub(super) fn health(&self) -> Option<Health> {
        Some(Health {
            server: format!("{}://{}", self.scheme.to_lowercase(), self.server),
            path: self.ready.or(self.live)?,
        })
    }

    pub(super) fn fields(&self, cx: &Context) -> Value {
        let Endpoint { host, port } = &self.server;
        let probe = |path: Option<&str>, period: u32, failures: u32| {
            json!({
                "httpGet": path.map(|path| json!({"host": host, "port": port, "scheme": self.scheme, "path": path})),
                "tcpSocket": path.is_none().then(|| json!({"host": host, "port": port})),
                "periodSeconds": period,
                "timeoutSeconds": 15,
                "failureThreshold": failures,
            })
        };
        // With no startup probe, liveness alone has to allow for a slow start.
        let has_startup = cx.is_under_rule(&rules::STARTUP_PROBES);
        json!({
            "startupProbe": has_startup.then(|| probe(self.live, 5, 120)),
            "livenessProbe": probe(self.live, 10, if has_startup { 8 } else { 24 }),
            "readinessProbe": self.ready.map(|path| probe(Some(path), 5, 3)),
        })
    }
}
