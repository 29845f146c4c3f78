//! The spec's own features, and the specs that have one or two of them.

use serde_json::{Value, json};

use crate::support::lab;

/// One value of a feature, other than its default.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Debug)]
pub struct Choice {
    pub feature: &'static str,
    pub value: &'static str,
}

#[rustfmt::skip]
const FEATURES: [(&str, &[&str]); 9] = [
    ("provider", &["aws", "azure", "gce", "vsphere", "openstack", "proxmox", "kubevirt", "nutanix", "metal"]),
    ("families", &["ipv6", "ipv4+ipv6", "ipv6+ipv4"]),
    ("cloud", &["external", "credentialProvider"]),
    ("vip", &["on"]),
    ("proxy", &["plain", "password"]),
    ("mode", &["ipvs", "nftables", "off"]),
    ("runtime", &["crio", "docker"]),
    ("join", &["token", "tokenFile", "generic"]),
    ("bootstrap", &["kubeadm"]),
];

pub const PROXY_ADDRESS: &str = "192.0.2.1";
pub const TOKEN_FILE: &str = "/etc/site/token";

pub fn choices() -> Vec<Choice> {
    let of_feature = |(feature, values): (&'static str, &'static [&'static str])| {
        values.iter().map(move |value| Choice { feature, value })
    };
    FEATURES.into_iter().flat_map(of_feature).collect()
}

/// The features that one spec has. All others have their defaults.
#[derive(Clone, Debug)]
pub struct Combination(pub Vec<Choice>);

/// Each choice beside the defaults, and each pair of choices of two features.
pub fn combinations() -> Vec<Combination> {
    let choices = choices();
    let mut all = Vec::new();
    for (index, first) in choices.iter().enumerate() {
        all.push(Combination(vec![*first]));
        let partners = choices[..index].iter();
        let partners = partners.filter(|second| second.feature != first.feature);
        all.extend(partners.map(|second| Combination(vec![*first, *second])));
    }
    all
}

impl Combination {
    pub fn value(&self, feature: &str) -> Option<&'static str> {
        let choice = self.0.iter().find(|choice| choice.feature == feature)?;
        Some(choice.value)
    }

    /// The values for the cluster's address families, the primary one first.
    fn by_family(&self, ipv4: &'static str, ipv6: &'static str) -> Vec<&'static str> {
        let families = self.value("families").unwrap_or("ipv4").split('+');
        families
            .map(|family| if family == "ipv4" { ipv4 } else { ipv6 })
            .collect()
    }

    /// A spec with the control-plane node `cp1` and the worker `w1`.
    pub fn spec(&self, minor: &str) -> Value {
        let mut spec = json!({
            "apiVersion": "nodebake/v1",
            "kubernetes": {"version": lab::version(minor)},
            "defaults": {},
            "nodes": {
                "cp1": {"roles": ["control-plane"], "address": self.by_family("10.77.0.11", "fd00::11")},
                "w1": {"address": self.by_family("10.77.0.21", "fd00::21")},
            },
        });
        for choice in &self.0 {
            self.apply(*choice, &mut spec);
        }
        spec
    }

    fn apply(&self, choice: Choice, spec: &mut Value) {
        match (choice.feature, choice.value) {
            ("provider" | "runtime", value) => spec["defaults"][choice.feature] = json!(value),
            ("families", _) => {
                let services = self.by_family("10.233.0.0/18", "fd00:1::/112");
                let pods = self.by_family("10.233.64.0/18", "fd00:2::/56");
                spec["cluster"]["serviceSubnet"] = json!(services);
                spec["cluster"]["podSubnet"] = json!(pods);
            }
            ("cloud", setting) => {
                // `cloud` is refused without a provider, and AWS has both of its settings.
                spec["defaults"]["provider"] = json!(self.value("provider").unwrap_or("aws"));
                spec["defaults"]["cloud"][setting] = json!(true);
            }
            ("vip", _) => {
                let addresses = self.by_family("10.77.0.10", "fd00::10");
                spec["cluster"]["vip"]["address"] = json!(addresses[0]);
            }
            ("proxy", "plain") => {
                let url = format!("http://{PROXY_ADDRESS}:3128");
                spec["defaults"]["proxy"] = json!({"http": url, "https": url});
            }
            ("proxy", _) => {
                let url = format!("http://ops:pass%24word@{PROXY_ADDRESS}:3128");
                spec["defaults"]["proxy"] = json!({"https": url, "controlPlane": true});
            }
            ("mode", "off") => spec["defaults"]["kubeProxy"]["enabled"] = json!(false),
            ("mode", mode) => spec["defaults"]["kubeProxy"]["mode"] = json!(mode),
            ("join", "token") => spec["nodes"]["w1"]["join"] = json!("token"),
            ("join", "tokenFile") => spec["nodes"]["w1"]["tokenFile"] = json!(TOKEN_FILE),
            ("join", _) => spec["nodes"]["w1"] = json!({}),
            ("bootstrap", value) => spec["kubernetes"]["bootstrap"] = json!(value),
            other => panic!("no such choice: {other:?}"),
        }
    }
}
