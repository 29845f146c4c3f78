//! This module draws seeded random overrides from what the real components list.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Value, json};

use super::listed::{Flag, Listed};
use super::trial::Override;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// The value has the right type, though it may be out of range or lack another setting that it needs.
    Valid,
    Mistyped,
    Misspelt,
    /// The flag or gate belongs to another release, or the gate may be locked.
    Removed,
    Conflicting,
}

/// These overrides depend on, or conflict with, one another or nodebake's own settings. A leading `.` marks a field's path.
#[rustfmt::skip]
const CONFLICTS: &[(&str, &str)] = &[
    ("kube-apiserver", "authorization-config=/etc/site/authorization.yaml"),
    ("kube-apiserver", "authorization-config=/etc/site/authorization.yaml authorization-mode=RBAC"),
    ("kube-apiserver", "authorization-mode=Node,RBAC,Webhook"),
    ("kube-apiserver", "authorization-mode=Node,RBAC,ABAC"),
    ("kube-apiserver", "authorization-mode=Node,Rbak"),
    ("kube-apiserver", "audit-policy-file=/etc/site/audit.yaml audit-log-path=/var/log/audit/api.log"),
    ("kube-apiserver", "enable-admission-plugins=AlwaysPullImages"),
    ("kube-apiserver", "enable-admission-plugins=PodSecurityPolicy"),
    ("kube-apiserver", "enable-admission-plugins=AlwaysPullImage"),
    ("kube-apiserver", "enable-admission-plugins=EventRateLimit"),
    ("kube-apiserver", "enable-admission-plugins=EventRateLimit admission-control-config-file=/etc/site/admission.yaml"),
    ("kube-apiserver", "disable-admission-plugins=NodeRestriction"),
    ("kube-apiserver", "enable-admission-plugins=LimitRanger disable-admission-plugins=LimitRanger"),
    ("kube-apiserver", "admission-control=NodeRestriction,LimitRanger"),
    ("kube-apiserver", "oidc-issuer-url=https://id.example.org"),
    ("kube-apiserver", "oidc-issuer-url=https://id.example.org oidc-client-id=k8s"),
    ("kube-apiserver", "tls-cipher-suites=TLS_ECDHE_RSA_WITH_AES_128_GCM"),
    ("kube-apiserver", "tls-min-version=TLS1.2"),
    ("kube-apiserver", "tls-min-version=VersionTLS13"),
    ("kube-apiserver", "anonymous-auth=false"),
    ("kube-apiserver", "secure-port=8443"),
    ("kube-controller-manager", "node-cidr-mask-size-ipv4=25"),
    ("kube-controller-manager", "secure-port=20257 bind-address=0.0.0.0"),
    ("kube-controller-manager", "leader-elect-renew-deadline=20s"),
    ("kube-controller-manager", "leader-elect-renew-deadline=20s leader-elect-lease-duration=30s"),
    ("kube-controller-manager", "cluster-signing-kubelet-serving-cert-file=/etc/kubernetes/ssl/ca.pem cluster-signing-kubelet-serving-key-file=/etc/kubernetes/ssl/ca-key.pem"),
    ("kube-scheduler", "profiling=true"),
    ("kube-scheduler", ".leaderElection.renewDeadline=20s"),
    ("kube-scheduler", ".podInitialBackoffSeconds=20"),
    ("kube-scheduler", ".percentageOfNodesToScore=101"),
    ("kube-proxy", "metrics-bind-address=0.0.0.0:10249"),
    ("kube-proxy", "conntrack-max-per-core=0 iptables-sync-period=1m"),
    ("kube-proxy", ".iptables.minSyncPeriod=1m"),
    ("kube-proxy", ".nodePortAddresses=[\"10.0.0.1\"]"),
    ("kube-proxy", ".mode=iptable"),
    ("kubelet", ".imageGCHighThresholdPercent=75"),
    ("kubelet", "image-gc-high-threshold=75 .imageGCLowThresholdPercent=70"),
    ("kubelet", ".shutdownGracePeriodCriticalPods=10s"),
    ("kubelet", ".shutdownGracePeriod=30s .shutdownGracePeriodCriticalPods=10s"),
    ("kubelet", ".enforceNodeAllocatable=[\"pods\",\"kube-reserved\"]"),
    ("kubelet", ".reservedSystemCPUs=0 .systemReservedCgroup=/system.slice"),
    ("kubelet", ".kubeReserved.cpu=1 .reservedSystemCPUs=0"),
    ("kubelet", ".cgroupsPerQOS=false"),
    ("kubelet", ".maxParallelImagePulls=3 .serializeImagePulls=true"),
    ("kubelet", ".memorySwap.swapBehavior=UnlimitedSwap"),
    ("kubelet", ".seccompDefault=true"),
    ("kubelet", "node-labels=node-role.kubernetes.io/worker="),
    ("kubelet", "node-labels=disk=ssd register-with-taints=a=b:NoSchedule"),
    ("kubelet", "register-with-taints=a=b"),
];

pub struct Pool<'a> {
    pub component: &'a str,
    pub listed: &'a Listed,
    pub fields: &'a BTreeMap<String, Value>,
    /// What the component lists in other releases.
    pub others: &'a [Listed],
}

fn pick<T>(rng: &mut Rng, items: impl IntoIterator<Item = T>) -> T {
    let mut items: Vec<_> = items.into_iter().collect();
    items.swap_remove(rng.usize(..items.len()))
}

fn is_number(kind: &str) -> bool {
    ["int", "int32", "uint", "float", "float32", "Level"].contains(&kind)
}

fn is_duration(value: &Value) -> bool {
    value
        .as_str()
        .is_some_and(|text| text.ends_with('s') && text.starts_with(|c: char| c.is_ascii_digit()))
}

impl Pool<'_> {
    pub fn draw(&self, rng: &mut Rng) -> (Kind, Vec<Override>) {
        let kind = match rng.u8(..20) {
            ..8 => Kind::Valid,
            8..12 => Kind::Mistyped,
            12..14 => Kind::Misspelt,
            14..18 => Kind::Removed,
            _ => Kind::Conflicting,
        };
        let is_field = !self.fields.is_empty() && rng.bool();
        let drawn = match kind {
            Kind::Conflicting => return (kind, self.conflict(rng)),
            Kind::Removed => self.removed(rng),
            Kind::Valid | Kind::Misspelt if rng.u8(..8) == 0 => {
                Override::Gate(pick(rng, &self.listed.gates).clone(), rng.bool())
            }
            _ if is_field => self.field(rng, kind == Kind::Mistyped),
            _ => self.flag(rng, kind == Kind::Mistyped),
        };
        (
            kind,
            vec![if kind == Kind::Misspelt {
                misspelt(rng, drawn)
            } else {
                drawn
            }],
        )
    }

    pub fn zeros(&self) -> impl Iterator<Item = Override> {
        let flags = self
            .listed
            .flags
            .iter()
            .filter(|(_, flag)| is_number(&flag.kind) || flag.kind == "duration");
        let fields = self
            .fields
            .iter()
            .filter(|(_, default)| default.is_number() || is_duration(default));
        let flags = flags.map(|(name, _)| Override::Flag(name.clone(), "0".into()));
        flags.chain(fields.map(|(path, _)| Override::Field(path.clone(), json!(0))))
    }

    fn flag(&self, rng: &mut Rng, is_mistyped: bool) -> Override {
        let has_type =
            |flag: &Flag| is_number(&flag.kind) || ["", "duration", "ip"].contains(&&*flag.kind);
        let flags = self
            .listed
            .flags
            .iter()
            .filter(|(_, flag)| has_type(flag) || !is_mistyped);
        let (name, Flag { kind, default }) = pick(rng, flags);
        let value = match (&**kind, is_mistyped) {
            ("", true) => pick(rng, ["maybe", "enabled", "2"]).into(),
            ("duration", true) => pick(rng, ["30", "1d", "5 m", "soon"]).into(),
            ("ip", true) => pick(rng, ["10.0.0.300", "localhost", "10.0.0.0/8"]).into(),
            (_, true) => pick(rng, ["ten", "10s", "1,000"]).into(),
            ("", false) => pick(rng, ["true", "false", "yes", "no", "True", "off"]).into(),
            ("duration", false) => pick(rng, [default, "0", "45s", "2m30s"]).into(),
            _ if is_number(kind) => {
                let default = default.parse::<f64>().unwrap();
                pick(rng, [default, default + 1.0, default * 2.0, 0.0]).to_string()
            }
            _ => default.clone(),
        };
        Override::Flag(name.clone(), value)
    }

    fn field(&self, rng: &mut Rng, is_mistyped: bool) -> Override {
        let (path, default) = pick(rng, self.fields);
        let values = match (default, is_mistyped) {
            (Value::Bool(_), true) => vec![json!("maybe"), json!(2), json!([true])],
            (Value::Number(_), true) => vec![json!("ten"), json!("10s"), json!({"value": 1})],
            (_, true) if is_duration(default) => vec![json!(30), json!("1d"), json!(true)],
            (_, true) => vec![json!({"value": 1}), json!([["a"]])],
            (Value::Bool(_), false) => vec![json!(true), json!(false), json!("true"), json!("no")],
            (Value::Number(number), false) if number.is_i64() => {
                let number = number.as_i64().unwrap();
                vec![
                    json!(number),
                    json!(number.to_string()),
                    json!(number + 1),
                    json!(number * 2),
                    json!(0),
                ]
            }
            _ if is_duration(default) => {
                vec![default.clone(), json!(0), json!("45s"), json!("2m30s")]
            }
            _ => vec![default.clone()],
        };
        Override::Field(path.clone(), pick(rng, values))
    }

    fn removed(&self, rng: &mut Rng) -> Override {
        let flags = self.others.iter().flat_map(|other| &other.flags);
        let gates = self.others.iter().flat_map(|other| &other.gates);
        if rng.bool() {
            let (name, flag) = pick(
                rng,
                flags.filter(|(name, _)| !self.listed.flags.contains_key(*name)),
            );
            return Override::Flag(name.clone(), flag.default.clone());
        }
        Override::Gate(
            pick(rng, gates.filter(|gate| !self.listed.gates.contains(gate))).clone(),
            rng.bool(),
        )
    }

    fn conflict(&self, rng: &mut Rng) -> Vec<Override> {
        let (_, settings) = pick(
            rng,
            CONFLICTS
                .iter()
                .filter(|(component, _)| *component == self.component),
        );
        let each = settings
            .split(' ')
            .map(|setting| setting.split_once('=').unwrap());
        let each = each.map(|(name, value)| match name.strip_prefix('.') {
            Some(path) => Override::Field(
                path.into(),
                serde_json::from_str(value).unwrap_or(json!(value)),
            ),
            None => Override::Flag(name.into(), value.into()),
        });
        each.collect()
    }
}

fn misspelt(rng: &mut Rng, mut drawn: Override) -> Override {
    let (Override::Flag(name, _) | Override::Field(name, _) | Override::Gate(name, _)) = &mut drawn;
    name.insert(rng.usize(1..=name.len()), 'x');
    drawn
}
