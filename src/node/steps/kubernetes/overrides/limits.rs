//! What a value must be, beyond its type. A flag that sets a field has that field's limits.

use Limit::*;
use nodebake_core::error::did_you_mean;

use super::types::{self, magnitude, shown};
use crate::release::Component::{self, *};
use crate::release::{Presence, Table, admission_plugins, cipher_suites};

pub enum Limit {
    /// A narrower type, for what the component declares as text.
    As(&'static str),
    /// Of a number, or of a duration in seconds. Both ends count.
    Within(f64, f64),
    /// Zero stands for the default, and any other value must be within these.
    ZeroOr(f64, f64),
    /// The words are separated by spaces. `WORD<26` is gone in that minor, and `WORD>29` comes in it.
    OneOf(&'static str),
    Listed(fn() -> &'static Table),
}

const ANY: f64 = f64::MAX;
const PORT: Limit = Within(0.0, 65535.0);
const POSITIVE: Limit = Within(1e-9, ANY);
const NOT_NEGATIVE: Limit = Within(0.0, ANY);
const TLS_VERSIONS: Limit = OneOf("VersionTLS10 VersionTLS11 VersionTLS12 VersionTLS13");
const SIGNALS: Limit = OneOf(
    "memory.available allocatableMemory.available nodefs.available nodefs.inodesFree imagefs.available imagefs.inodesFree containerfs.available>29 containerfs.inodesFree>29 pid.available",
);

/// The component, or any; the names of flags and fields; and their limit. `.*` ends the name of a
/// list's items or a map's values, and `.KEY` that of a map's keys. `--NAME` is for a flag and not its field.
#[rustfmt::skip]
const LIMITS: &[(Option<Component>, &str, Limit)] = &[
    (None, "tls-cipher-suites.* tlsCipherSuites.*", Listed(cipher_suites)),
    (None, "tls-min-version tlsMinVersion", TLS_VERSIONS),
    (None, "logging-format logging.format", OneOf("text json")),
    (None, "secure-port", PORT),
    (None, "leader-elect-resource-lock leaderElection.resourceLock", OneOf("leases endpoints<24 configmaps<24 endpointsleases<28 configmapsleases<28")),
    (None, "leader-elect-lease-duration leader-elect-renew-deadline leader-elect-retry-period log-flush-frequency", POSITIVE),
    (None, "v clientConnection.burst", NOT_NEGATIVE),

    (Some(Kubelet), "address healthzBindAddress clusterDNS.*", As("ip")),
    (Some(Kubelet), "kubeReserved.* systemReserved.* containerLogMaxSize", As("quantity")),
    (Some(Kubelet), "kubeReserved.KEY systemReserved.KEY", OneOf("cpu memory ephemeral-storage pid")),
    (Some(Kubelet), "evictionHard.* evictionSoft.* evictionMinimumReclaim.*", As("threshold")),
    (Some(Kubelet), "evictionSoftGracePeriod.*", As("duration")),
    (Some(Kubelet), "evictionHard.KEY evictionSoft.KEY evictionSoftGracePeriod.KEY evictionMinimumReclaim.KEY", SIGNALS),
    (Some(Kubelet), "reservedSystemCPUs", As("cpus")),
    (Some(Kubelet), "--port", POSITIVE),
    (Some(Kubelet), "port readOnlyPort healthzPort", PORT),
    (Some(Kubelet), "imageGCHighThresholdPercent imageGCLowThresholdPercent", Within(0.0, 100.0)),
    (Some(Kubelet), "iptablesDropBit iptablesMasqueradeBit", Within(0.0, 31.0)),
    (Some(Kubelet), "oomScoreAdj", Within(-1000.0, 1000.0)),
    (Some(Kubelet), "maxPods podsPerCore maxOpenFiles eventBurst eventRecordQPS kubeAPIBurst kubeAPIQPS registryBurst registryPullQPS nodeLeaseDurationSeconds", NOT_NEGATIVE),
    (Some(Kubelet), "nodeStatusMaxImages", Within(-1.0, ANY)),
    (Some(Kubelet), "containerLogMaxFiles", Within(2.0, ANY)),
    (Some(Kubelet), "containerLogMaxWorkers maxParallelImagePulls", Within(1.0, ANY)),
    (Some(Kubelet), "containerLogMonitorInterval", Within(3.0, ANY)),
    (Some(Kubelet), "cpuCFSQuotaPeriod", Within(0.001, 1.0)),
    (Some(Kubelet), "crashLoopBackOff.maxContainerRestartPeriod", Within(1.0, 300.0)),
    (Some(Kubelet), "memoryThrottlingFactor", Within(1e-9, 1.0)),
    (Some(Kubelet), "shutdownGracePeriod shutdownGracePeriodCriticalPods", ZeroOr(1.0, ANY)),
    (Some(Kubelet), "authorization.mode", OneOf("AlwaysAllow Webhook")),
    (Some(Kubelet), "cgroupDriver", OneOf("cgroupfs systemd")),
    (Some(Kubelet), "configMapAndSecretChangeDetectionStrategy", OneOf("Get Cache Watch")),
    (Some(Kubelet), "cpuManagerPolicy", OneOf("none static")),
    (Some(Kubelet), "enforceNodeAllocatable.*", OneOf("none pods system-reserved kube-reserved system-reserved-compressible>32 kube-reserved-compressible>32")),
    (Some(Kubelet), "hairpinMode", OneOf("promiscuous-bridge hairpin-veth none")),
    (Some(Kubelet), "imagePullCredentialsVerificationPolicy", OneOf("NeverVerify NeverVerifyPreloadedImages NeverVerifyAllowlistedImages AlwaysVerify")),
    (Some(Kubelet), "memoryManagerPolicy", OneOf("None Static BestEffort>32")),
    (Some(Kubelet), "memorySwap.swapBehavior", OneOf("LimitedSwap UnlimitedSwap<30 NoSwap>30")),
    (Some(Kubelet), "registerWithTaints.*.effect", OneOf("NoSchedule PreferNoSchedule NoExecute")),
    (Some(Kubelet), "topologyManagerPolicy", OneOf("none best-effort restricted single-numa-node")),
    (Some(Kubelet), "topologyManagerScope", OneOf("container pod")),

    (Some(KubeProxy), "bindAddress", As("ip")),
    (Some(KubeProxy), "healthzBindAddress metricsBindAddress", As("socket")),
    (Some(KubeProxy), "nodePortAddresses.* ipvs.excludeCIDRs.*", As("subnet")),
    (Some(KubeProxy), "iptables.masqueradeBit nftables.masqueradeBit", Within(0.0, 31.0)),
    (Some(KubeProxy), "oomScoreAdj", Within(-1000.0, 1000.0)),
    (Some(KubeProxy), "conntrack.maxPerCore conntrack.min conntrack.tcpCloseWaitTimeout conntrack.tcpEstablishedTimeout conntrack.udpTimeout conntrack.udpStreamTimeout configSyncPeriod iptables.syncPeriod iptables.minSyncPeriod", NOT_NEGATIVE),
    (Some(KubeProxy), "detectLocalMode", OneOf("ClusterCIDR NodeCIDR BridgeInterface>24 InterfaceNamePrefix>24")),
    (Some(KubeProxy), "mode", OneOf("iptables ipvs nftables>29 userspace<26 kernelspace")),

    (Some(Scheduler), "percentageOfNodesToScore profiles.*.percentageOfNodesToScore", Within(0.0, 100.0)),
    (Some(Scheduler), "parallelism podInitialBackoffSeconds", Within(1.0, ANY)),
    (Some(Scheduler), "leaderElection.leaseDuration leaderElection.renewDeadline leaderElection.retryPeriod", NOT_NEGATIVE),

    (Some(ApiServer), "enable-admission-plugins.* disable-admission-plugins.* admission-control.*", Listed(admission_plugins)),
    (Some(ApiServer), "authorization-mode.*", OneOf("AlwaysAllow AlwaysDeny ABAC Webhook RBAC Node")),
    (Some(ApiServer), "audit-log-format", OneOf("json legacy")),
    (Some(ApiServer), "audit-log-mode audit-webhook-mode", OneOf("batch blocking blocking-strict")),
    (Some(ApiServer), "endpoint-reconciler-type", OneOf("master-count lease none")),
    (Some(ApiServer), "storage-backend", OneOf("etcd3")),
    (Some(ApiServer), "goaway-chance", Within(0.0, 0.02)),
    (Some(ApiServer), "service-account-max-token-expiration", ZeroOr(3600.0, 4294967296.0)),
    (Some(ApiServer), "apiserver-count coordinated-leadership-lease-duration coordinated-leadership-renew-deadline identity-lease-duration-seconds identity-lease-renew-interval-seconds", POSITIVE),
    (Some(ApiServer), "audit-log-maxage audit-log-maxbackup audit-log-maxsize max-requests-inflight max-mutating-requests-inflight min-request-timeout request-timeout shutdown-delay-duration livez-grace-period", NOT_NEGATIVE),

    (Some(ControllerManager), "max-endpoints-per-slice mirroring-max-endpoints-per-subset", Within(1.0, 1000.0)),
    (Some(ControllerManager), "concurrent-service-endpoint-syncs mirroring-concurrent-service-endpoint-syncs", Within(1.0, 50.0)),
    (Some(ControllerManager), "attach-detach-reconcile-sync-period concurrent-cron-job-syncs concurrent-daemonset-syncs concurrent-ephemeralvolume-syncs concurrent-horizontal-pod-autoscaler-syncs concurrent-job-syncs concurrent-statefulset-syncs", Within(1.0, ANY)),
];

fn limits(component: Component, name: &str) -> impl Iterator<Item = &'static Limit> {
    let rows = LIMITS.iter().filter(move |(owner, names, _)| {
        owner.is_none_or(|owner| owner == component) && names.split(' ').any(|candidate| candidate == name)
    });
    rows.map(|(.., limit)| limit)
}

pub enum Objection {
    /// The component would exit.
    Certain(String),
    /// No binary of this release was there to ask.
    Likely(String),
}

/// Gives back the text as the component takes it.
pub fn check(
    component: Component,
    minor: u64,
    name: &str,
    text: &str,
) -> Result<String, Objection> {
    let refusal = |expected: &str| {
        Objection::Certain(format!("expected {expected}, but found {}", shown(text)))
    };
    let mut checked = text.to_owned();
    // Empty text stands for the default.
    for limit in limits(component, name).filter(|_| !text.is_empty() || name.ends_with(".*")) {
        match limit {
            As(kind) => {
                checked = types::as_text(&types::read(kind, text).map_err(Objection::Certain)?)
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
                let words = Vec::from_iter(words.split(' ').filter_map(|word| of_minor(word, minor)));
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

fn of_minor(word: &str, minor: u64) -> Option<&str> {
    let has_reached = |text: &str| text.parse().is_ok_and(|boundary: u64| minor >= boundary);
    match (word.split_once('<'), word.split_once('>')) {
        (Some((word, gone)), _) => (!has_reached(gone)).then_some(word),
        (_, Some((word, first))) => has_reached(first).then_some(word),
        _ => Some(word),
    }
}

fn listed(table: &Table, minor: u64, word: &str) -> Result<(), Objection> {
    let name = shown(word);
    Err(match table.presence(word, minor) {
        Presence::Has(_) | Presence::Unsure => return Ok(()),
        Presence::Gone(when) => {
            Objection::Certain(format!("{name} was removed {when}; take it out"))
        }
        Presence::Later(first) => Objection::Certain(format!(
            "1.{minor} has no {name} yet (1.{first} does); take it out"
        )),
        Presence::Unknown => {
            let nearest = did_you_mean(word, table.of(minor).map(|(known, _)| known));
            let message = format!("Kubernetes 1.{minor} has no {name}{nearest}");
            match table.is_probed(minor) {
                true => Objection::Certain(message),
                false => Objection::Likely(message),
            }
        }
    })
}
