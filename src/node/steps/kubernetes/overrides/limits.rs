//! What a value must be, beyond its type. A flag that sets a field has that field's limits.

use Limit::*;
use nodebake_core::error::did_you_mean;

use super::types::{self, magnitude, quote_unless_long};
use crate::release::Component::{self, *};
use crate::release::{Presence, Table, admission_plugins, cipher_suites};

pub(super) const CHECK_THE_HELP: &str = "check it against the release's own `--help`";

pub enum Limit {
    /// A narrower type, for what the component declares as text.
    As(&'static str),
    /// The range of a number, or of a duration in seconds. Both ends are included.
    Within(f64, f64),
    /// Zero stands for the default, and any other value must be within this range.
    ZeroOr(f64, f64),
    /// The value must be one of these words. `WORD<26` is removed in 1.26, and `WORD>29` is added in 1.29.
    OneOf(&'static [&'static str]),
    Listed(fn() -> &'static Table),
}

/// The upper bound of a range that has no upper limit.
const ANY: f64 = f64::MAX;
const PORT: Limit = Within(0.0, 65535.0);
const POSITIVE: Limit = Within(1e-9, ANY);
const NOT_NEGATIVE: Limit = Within(0.0, ANY);
const TLS_VERSIONS: Limit = OneOf(&[
    "VersionTLS10",
    "VersionTLS11",
    "VersionTLS12",
    "VersionTLS13",
]);
const SIGNALS: Limit = OneOf(&[
    "memory.available",
    "allocatableMemory.available",
    "nodefs.available",
    "nodefs.inodesFree",
    "imagefs.available",
    "imagefs.inodesFree",
    "containerfs.available>29",
    "containerfs.inodesFree>29",
    "pid.available",
]);

struct Row {
    /// `None` stands for every component.
    component: Option<Component>,
    /// The names of flags and fields.
    names: &'static [&'static str],
    limit: Limit,
}

const fn for_all(names: &'static [&'static str], limit: Limit) -> Row {
    Row {
        component: None,
        names,
        limit,
    }
}

const fn for_one(component: Component, names: &'static [&'static str], limit: Limit) -> Row {
    Row {
        component: Some(component),
        names,
        limit,
    }
}

/// A name that ends in `.*` stands for a list's items or a map's values, and one that ends in `.KEY`
/// for a map's keys. `--NAME` stands for a flag and not its field.
#[rustfmt::skip]
const LIMITS: &[Row] = &[
    for_all(&["tls-cipher-suites.*", "tlsCipherSuites.*"], Listed(cipher_suites)),
    for_all(&["tls-min-version", "tlsMinVersion"], TLS_VERSIONS),
    for_all(&["logging-format", "logging.format"], OneOf(&["text", "json"])),
    for_all(&["secure-port"], PORT),
    for_all(&["leader-elect-resource-lock", "leaderElection.resourceLock"], OneOf(&["leases", "endpoints<24", "configmaps<24", "endpointsleases<28", "configmapsleases<28"])),
    for_all(&["leader-elect-lease-duration", "leader-elect-renew-deadline", "leader-elect-retry-period", "log-flush-frequency"], POSITIVE),
    for_all(&["v", "clientConnection.burst"], NOT_NEGATIVE),

    for_one(Kubelet, &["address", "healthzBindAddress", "clusterDNS.*"], As("ip")),
    for_one(Kubelet, &["kubeReserved.*", "systemReserved.*", "containerLogMaxSize"], As("quantity")),
    for_one(Kubelet, &["kubeReserved.KEY", "systemReserved.KEY"], OneOf(&["cpu", "memory", "ephemeral-storage", "pid"])),
    for_one(Kubelet, &["evictionHard.*", "evictionSoft.*", "evictionMinimumReclaim.*"], As("threshold")),
    for_one(Kubelet, &["evictionSoftGracePeriod.*"], As("duration")),
    for_one(Kubelet, &["evictionHard.KEY", "evictionSoft.KEY", "evictionSoftGracePeriod.KEY", "evictionMinimumReclaim.KEY"], SIGNALS),
    for_one(Kubelet, &["reservedSystemCPUs"], As("cpus")),
    for_one(Kubelet, &["--port"], POSITIVE),
    for_one(Kubelet, &["port", "readOnlyPort", "healthzPort"], PORT),
    for_one(Kubelet, &["imageGCHighThresholdPercent", "imageGCLowThresholdPercent"], Within(0.0, 100.0)),
    for_one(Kubelet, &["iptablesDropBit", "iptablesMasqueradeBit"], Within(0.0, 31.0)),
    for_one(Kubelet, &["oomScoreAdj"], Within(-1000.0, 1000.0)),
    for_one(Kubelet, &["maxPods", "podsPerCore", "maxOpenFiles", "eventBurst", "eventRecordQPS", "kubeAPIBurst", "kubeAPIQPS", "registryBurst", "registryPullQPS", "nodeLeaseDurationSeconds"], NOT_NEGATIVE),
    for_one(Kubelet, &["nodeStatusMaxImages"], Within(-1.0, ANY)),
    for_one(Kubelet, &["containerLogMaxFiles"], Within(2.0, ANY)),
    for_one(Kubelet, &["containerLogMaxWorkers", "maxParallelImagePulls"], Within(1.0, ANY)),
    for_one(Kubelet, &["containerLogMonitorInterval"], Within(3.0, ANY)),
    for_one(Kubelet, &["cpuCFSQuotaPeriod"], Within(0.001, 1.0)),
    for_one(Kubelet, &["crashLoopBackOff.maxContainerRestartPeriod"], Within(1.0, 300.0)),
    for_one(Kubelet, &["memoryThrottlingFactor"], Within(1e-9, 1.0)),
    for_one(Kubelet, &["shutdownGracePeriod", "shutdownGracePeriodCriticalPods"], ZeroOr(1.0, ANY)),
    for_one(Kubelet, &["authorization.mode"], OneOf(&["AlwaysAllow", "Webhook"])),
    for_one(Kubelet, &["cgroupDriver"], OneOf(&["cgroupfs", "systemd"])),
    for_one(Kubelet, &["configMapAndSecretChangeDetectionStrategy"], OneOf(&["Get", "Cache", "Watch"])),
    for_one(Kubelet, &["cpuManagerPolicy"], OneOf(&["none", "static"])),
    for_one(Kubelet, &["enforceNodeAllocatable.*"], OneOf(&["none", "pods", "system-reserved", "kube-reserved", "system-reserved-compressible>32", "kube-reserved-compressible>32"])),
    for_one(Kubelet, &["hairpinMode"], OneOf(&["promiscuous-bridge", "hairpin-veth", "none"])),
    for_one(Kubelet, &["imagePullCredentialsVerificationPolicy"], OneOf(&["NeverVerify", "NeverVerifyPreloadedImages", "NeverVerifyAllowlistedImages", "AlwaysVerify"])),
    for_one(Kubelet, &["memoryManagerPolicy"], OneOf(&["None", "Static", "BestEffort>32"])),
    for_one(Kubelet, &["memorySwap.swapBehavior"], OneOf(&["LimitedSwap", "UnlimitedSwap<30", "NoSwap>30"])),
    for_one(Kubelet, &["registerWithTaints.*.effect"], OneOf(&["NoSchedule", "PreferNoSchedule", "NoExecute"])),
    for_one(Kubelet, &["topologyManagerPolicy"], OneOf(&["none", "best-effort", "restricted", "single-numa-node"])),
    for_one(Kubelet, &["topologyManagerScope"], OneOf(&["container", "pod"])),

    for_one(KubeProxy, &["bindAddress"], As("ip")),
    for_one(KubeProxy, &["healthzBindAddress", "metricsBindAddress"], As("socket")),
    for_one(KubeProxy, &["nodePortAddresses.*"], As("subnet-or-primary")),
    for_one(KubeProxy, &["ipvs.excludeCIDRs.*"], As("subnet")),
    for_one(KubeProxy, &["iptables.masqueradeBit", "nftables.masqueradeBit"], Within(0.0, 31.0)),
    for_one(KubeProxy, &["oomScoreAdj"], Within(-1000.0, 1000.0)),
    for_one(KubeProxy, &["conntrack.maxPerCore", "conntrack.min", "conntrack.tcpCloseWaitTimeout", "conntrack.tcpEstablishedTimeout", "conntrack.udpTimeout", "conntrack.udpStreamTimeout", "configSyncPeriod", "iptables.syncPeriod", "iptables.minSyncPeriod"], NOT_NEGATIVE),
    for_one(KubeProxy, &["detectLocalMode"], OneOf(&["ClusterCIDR", "NodeCIDR", "BridgeInterface>24", "InterfaceNamePrefix>24"])),
    for_one(KubeProxy, &["mode"], OneOf(&["iptables", "ipvs", "nftables>29", "userspace<26", "kernelspace"])),

    for_one(Scheduler, &["percentageOfNodesToScore", "profiles.*.percentageOfNodesToScore"], Within(0.0, 100.0)),
    for_one(Scheduler, &["parallelism", "podInitialBackoffSeconds"], Within(1.0, ANY)),
    for_one(Scheduler, &["leaderElection.leaseDuration", "leaderElection.renewDeadline", "leaderElection.retryPeriod"], NOT_NEGATIVE),

    for_one(ApiServer, &["enable-admission-plugins.*", "disable-admission-plugins.*", "admission-control.*"], Listed(admission_plugins)),
    for_one(ApiServer, &["authorization-mode.*"], OneOf(&["AlwaysAllow", "AlwaysDeny", "ABAC", "Webhook", "RBAC", "Node"])),
    for_one(ApiServer, &["audit-log-format"], OneOf(&["json", "legacy"])),
    for_one(ApiServer, &["audit-log-mode", "audit-webhook-mode"], OneOf(&["batch", "blocking", "blocking-strict"])),
    for_one(ApiServer, &["endpoint-reconciler-type"], OneOf(&["master-count", "lease", "none"])),
    for_one(ApiServer, &["storage-backend"], OneOf(&["etcd3"])),
    for_one(ApiServer, &["goaway-chance"], Within(0.0, 0.02)),
    for_one(ApiServer, &["service-account-max-token-expiration"], ZeroOr(3600.0, 4294967296.0)),
    for_one(ApiServer, &["apiserver-count", "coordinated-leadership-lease-duration", "coordinated-leadership-renew-deadline", "identity-lease-duration-seconds", "identity-lease-renew-interval-seconds"], POSITIVE),
    for_one(ApiServer, &["audit-log-maxage", "audit-log-maxbackup", "audit-log-maxsize", "max-requests-inflight", "max-mutating-requests-inflight", "min-request-timeout", "request-timeout", "shutdown-delay-duration", "livez-grace-period"], NOT_NEGATIVE),

    for_one(ControllerManager, &["max-endpoints-per-slice", "mirroring-max-endpoints-per-subset"], Within(1.0, 1000.0)),
    for_one(ControllerManager, &["concurrent-service-endpoint-syncs", "mirroring-concurrent-service-endpoint-syncs"], Within(1.0, 50.0)),
    for_one(ControllerManager, &["attach-detach-reconcile-sync-period", "concurrent-cron-job-syncs", "concurrent-daemonset-syncs", "concurrent-ephemeralvolume-syncs", "concurrent-horizontal-pod-autoscaler-syncs", "concurrent-job-syncs", "concurrent-statefulset-syncs"], Within(1.0, ANY)),
];

fn limits(component: Component, name: &str) -> impl Iterator<Item = &'static Limit> {
    let rows = LIMITS.iter().filter(move |row| {
        row.component.is_none_or(|owner| owner == component) && row.names.contains(&name)
    });
    rows.map(|row| &row.limit)
}

pub enum Objection {
    /// The component would exit.
    Certain(String),
    /// The component would probably exit, but no binary of this release was available to check.
    Likely(String),
}

/// Checks `text` against its limits, and returns it in the form that the component takes.
pub fn check(
    component: Component,
    minor: u64,
    name: &str,
    text: &str,
) -> Result<String, Objection> {
    let refusal = |expected: &str| {
        Objection::Certain(format!(
            "expected {expected}, but found {}",
            quote_unless_long(text)
        ))
    };
    let mut checked = text.to_owned();
    // Empty text stands for the default.
    for limit in limits(component, name).filter(|_| !text.is_empty() || name.ends_with(".*")) {
        match limit {
            As(kind) => {
                checked = types::as_text(&types::parse_as(kind, text).map_err(Objection::Certain)?)
            }
            ZeroOr(..) if magnitude(text) == Some(0.0) => {}
            Within(low, high) | ZeroOr(low, high) => {
                if magnitude(text).is_some_and(|number| !(*low..=*high).contains(&number)) {
                    let unit = if text.parse::<f64>().is_ok() { "" } else { "s" };
                    return Err(refusal(&match (low, high) {
                        (1e-9, &ANY) => "more than 0".to_owned(),
                        (1e-9, _) => format!("more than 0 and at most {high}{unit}"),
                        (_, &ANY) => format!("at least {low}{unit}"),
                        _ => format!("{low}{unit} to {high}{unit}"),
                    }));
                }
            }
            OneOf(words) => {
                let words: Vec<_> = words
                    .iter()
                    .filter_map(|word| of_minor(word, minor))
                    .collect();
                let meant = words.iter().find(|word| word.eq_ignore_ascii_case(text));
                checked = meant
                    .ok_or_else(|| refusal(&format!("one of {}", words.join(", "))))?
                    .to_string();
            }
            Listed(table) => listed(table(), minor, text)?,
        }
    }
    Ok(checked)
}

/// Returns a word of [`Limit::OneOf`] without its version suffix, or `None` if this minor does not have the
/// word.
fn of_minor(word: &str, minor: u64) -> Option<&str> {
    let has_reached = |text: &str| text.parse().is_ok_and(|boundary: u64| minor >= boundary);
    match (word.split_once('<'), word.split_once('>')) {
        (Some((word, gone)), _) => (!has_reached(gone)).then_some(word),
        (_, Some((word, first))) => has_reached(first).then_some(word),
        _ => Some(word),
    }
}

fn listed(table: &Table, minor: u64, word: &str) -> Result<(), Objection> {
    let name = quote_unless_long(word);
    Err(match table.presence(word, minor) {
        Presence::Has(_) | Presence::Unsure => return Ok(()),
        Presence::Gone(when) => Objection::Certain(format!("{name} was removed {when}; remove it")),
        Presence::Later(first) => Objection::Certain(format!(
            "1.{minor} has no {name} yet (1.{first} does); remove it"
        )),
        Presence::Unknown => {
            let nearest = did_you_mean(word, table.of(minor).map(|(known, _)| known));
            let message = format!("Kubernetes 1.{minor} has no {name}{nearest}");
            if table.is_probed(minor) {
                Objection::Certain(message)
            } else {
                Objection::Likely(message)
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use super::{KubeProxy, check};

    #[test]
    fn only_node_port_addresses_take_the_keyword_primary() {
        let accepts = |field, text| check(KubeProxy, 34, field, text).is_ok();
        assert!(accepts("nodePortAddresses.*", "primary"));
        assert!(accepts("nodePortAddresses.*", "10.0.0.0/24"));
        assert!(!accepts("ipvs.excludeCIDRs.*", "primary"));
        assert!(accepts("ipvs.excludeCIDRs.*", "10.0.0.0/24"));
    }
}
