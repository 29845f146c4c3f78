//! Between them, these specs reach every version gate, for any minor.

use serde_json::{Value, json};

use crate::support::{Project, lab};

pub struct Shape {
    pub name: &'static str,
    /// The first minor that supports these settings.
    pub since: u32,
    pub settings: fn() -> Value,
}

impl Shape {
    /// Renders each node's configuration to `out/NODE`.
    pub fn render(&self, minor: &str) -> Project {
        let mut spec = (self.settings)();
        spec["apiVersion"] = json!("nodebake/v1");
        spec["kubernetes"] = json!({"version": lab::version(minor)});
        let project = Project::new(&spec.to_string());
        project.ok(&["render", "--all", "--skip-tags=artifacts", "-o", "out"]);
        project
    }
}

pub const PLAIN: Shape = Shape {
    name: "defaults",
    since: 17,
    settings: || {
        json!({"nodes": {
            "cp1": {"roles": ["control-plane"], "address": "10.77.0.11"},
            "w1": {"address": "10.77.0.21"},
        }})
    },
};

pub const CROSS_ZONE: Shape = Shape {
    name: "cross-zone volumes, token joins, each runtime",
    since: 17,
    settings: || {
        json!({
            "cluster": {"crossZoneVolumes": true},
            "nodes": {
                "cp1": {"roles": ["control-plane", "worker"], "address": "10.77.0.11"},
                "generic": {"labels": {"example.org/pool": "a"}, "taints": ["example.org/slow=yes:NoSchedule"]},
                "crio": {"runtime": "crio", "tokenFile": "/run/token", "kubeProxy": {"mode": "ipvs"}},
                "docker": {"runtime": "docker", "address": "10.77.0.22", "join": "token", "cgroupDriver": "cgroupfs"},
            },
        })
    },
};

pub const ALL: [Shape; 5] = [
    PLAIN,
    CROSS_ZONE,
    Shape {
        name: "IPv6, an external balancer, verified kubelets, overrides",
        since: 17,
        settings: || {
            json!({
                "cluster": {
                    "serviceSubnet": "fd00:1::/112", "podSubnet": "fd00:2::/56",
                    "endpoint": "[fd00::100]:8443", "kubeletServing": "verified",
                },
                "defaults": {
                    "kubelet": {"extraArgs": {"v": "3"}, "config": {"maxPods": 200}},
                    "kubeProxy": {"config": {"iptables": {"masqueradeAll": true}}},
                    "scheduler": {"config": {"percentageOfNodesToScore": 40}},
                    "apiServer": {"extraArgs": {"event-ttl": "2h"}},
                },
                "nodes": {"cp1": {"roles": ["control-plane"], "address": "fd00::11"}, "generic": {}},
            })
        },
    },
    Shape {
        name: "dual stack",
        since: 21,
        settings: || {
            json!({
                "cluster": {
                    "serviceSubnet": ["10.233.0.0/18", "fd00:1::/112"],
                    "podSubnet": ["10.233.64.0/18", "fd00:2::/56"],
                },
                "nodes": {"cp1": {"roles": ["control-plane"], "address": ["10.77.0.11", "fd00::11"]}, "generic": {}},
            })
        },
    },
    Shape {
        name: "nftables",
        since: 29,
        settings: || {
            json!({
                "defaults": {"kubeProxy": {"mode": "nftables"}},
                "cluster": {"endpoint": "10.77.0.100:6443"},
                "nodes": {"cp1": {"roles": ["control-plane"], "address": "10.77.0.11"}},
            })
        },
    },
];
