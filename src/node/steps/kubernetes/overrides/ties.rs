//! What hangs on a flag or a field.

use crate::release::Component::{self, *};
use crate::release::names;
use Tie::*;

pub enum Tie {
    /// Its items are added to nodebake's, and `-NAME` takes one of those out.
    AddsUp,
    /// It takes the place of these. nodebake's are dropped, and the user's refused.
    Excludes(&'static str),
    /// When it is on, so must this one be.
    Needs(&'static str),
    /// When it has this item, so must this setting be on.
    ItemNeeds(&'static str, &'static str),
    /// When it is on, this other flag must have this item.
    NeedsItem(&'static str, &'static str),
    /// When it is on, so must this feature gate be, in the releases that have it.
    NeedsGate(&'static str),
    /// When it is off, this list must be set, and empty.
    OffNeedsEmpty(&'static str),
    /// The tie holds unless it has this value.
    Unless(f64, &'static Tie),
    /// The component would refuse this spelling of its own default, so the setting is left out.
    DefaultIs(&'static str),
    /// With its default, it must be less than this other one, with that one's default.
    Below(f64, &'static str, f64),
    /// Like `Below`, where the two may be equal.
    AtMost(f64, &'static str, f64),
    /// The node works only with the value that this setting of the spec gives.
    SetBy(&'static str),
    /// Other files follow this setting of the spec, and would no longer agree.
    BetterSetBy(&'static str),
    /// The node cannot do without it, so it may be neither dropped nor empty. This setting of the spec gives it.
    Vital(&'static str),
    /// The component does something else, and exits.
    Ends,
    /// The component reads the file or the directory at this path.
    Reads,
    /// It writes in the directory at this path.
    WritesIn,
    /// It writes the file at this path, and others beside it.
    WritesBeside,
}

/// The component, or any; the names of flags and fields; and what hangs on them. A flag that sets
/// a field has that field's ties.
#[rustfmt::skip]
const TIES: &[(Option<Component>, &str, Tie)] = &[
    (None, "feature-gates", AddsUp),
    (None, "help version write-config-to cleanup init-only runonce", Ends),
    (None, "admission-control advertise-address allow-metric-labels cpu-manager-policy-options dynamic-config-dir oidc-* tls-sni-cert-key topology-manager-policy-options tracing.endpoint", DefaultIs("")),
    (None, "help", DefaultIs("false")),
    (None, "oidc-username-claim", DefaultIs("sub")),
    (None, "oidc-signing-algs", DefaultIs("RS256")),
    (None, "log-json-* log-text-* logging.options.json.* logging.options.text.*", NeedsGate("LoggingAlphaOptions")),
    (None, "log-backtrace-at", DefaultIs(":0")),
    (None, "config kubeconfig clientConnection.kubeconfig", Vital("paths.config")),
    (None, "cert-dir log-dir flex-volume-plugin-dir", WritesIn),
    (None, "audit-log-path log-file debug-socket-path", WritesBeside),
    (None, "tls-sni-cert-key admission-control-config-file authentication-config authorization-config encryption-provider-config cloud-config image-credential-provider-config", Reads),
    (None, "tls-cert-file", Needs("tls-private-key-file")),
    (None, "tls-private-key-file", Needs("tls-cert-file")),
    (None, "leader-elect-renew-deadline", Below(10.0, "leader-elect-lease-duration", 15.0)),

    (Some(Kubelet), "node-labels register-with-taints", AddsUp),
    (Some(Kubelet), "bootstrap-kubeconfig", Vital("paths.config")),
    (Some(Kubelet), "hostname-override", SetBy("the node's name in `nodes`")),
    (Some(Kubelet), "imageGCLowThresholdPercent", Below(80.0, "imageGCHighThresholdPercent", 85.0)),
    (Some(Kubelet), "shutdownGracePeriodCriticalPods", AtMost(0.0, "shutdownGracePeriod", 0.0)),
    (Some(Kubelet), "shutdownGracePeriodByPodPriority", Excludes("shutdownGracePeriod shutdownGracePeriodCriticalPods")),
    (Some(Kubelet), "reservedSystemCPUs", Excludes("systemReservedCgroup kubeReservedCgroup")),
    (Some(Kubelet), "evictionSoft", Needs("evictionSoftGracePeriod")),
    (Some(Kubelet), "systemCgroups", Needs("cgroupRoot")),
    (Some(Kubelet), "exit-on-lock-contention", Needs("lock-file")),
    (Some(Kubelet), "image-credential-provider-config", Needs("image-credential-provider-bin-dir")),
    (Some(Kubelet), "enforceNodeAllocatable", ItemNeeds("kube-reserved", "kubeReservedCgroup")),
    (Some(Kubelet), "enforceNodeAllocatable", ItemNeeds("system-reserved", "systemReservedCgroup")),
    (Some(Kubelet), "crashLoopBackOff.maxContainerRestartPeriod", NeedsGate("KubeletCrashLoopBackOffMax")),
    (Some(Kubelet), "cpuCFSQuotaPeriod", Unless(0.1, &NeedsGate("CustomCPUCFSQuotaPeriod"))),
    (Some(Kubelet), "maxParallelImagePulls", Unless(1.0, &Excludes("serializeImagePulls"))),
    (Some(Kubelet), "cgroupsPerQOS", OffNeedsEmpty("enforceNodeAllocatable")),
    (Some(Kubelet), "staticPodPath", Vital("paths.manifests")),
    (Some(Kubelet), "dynamic-config-dir", NeedsGate("DynamicKubeletConfig")),
    (Some(Kubelet), "enableSystemLogQuery", NeedsGate("NodeLogQuery")),
    (Some(Kubelet), "imageMaximumGCAge", NeedsGate("ImageMaximumGCAge")),
    (Some(Kubelet), "imagePullCredentialsVerificationPolicy preloadedImagesVerificationAllowlist", NeedsGate("KubeletEnsureSecretPulledImages")),
    (Some(Kubelet), "memorySwap.swapBehavior", NeedsGate("NodeSwap")),
    (Some(Kubelet), "seccompDefault", NeedsGate("SeccompDefault")),
    (Some(Kubelet), "serverTLSBootstrap", NeedsGate("RotateKubeletServerCertificate")),
    (Some(Kubelet), "shutdownGracePeriod", NeedsGate("GracefulNodeShutdown")),
    (Some(Kubelet), "shutdownGracePeriodByPodPriority", NeedsGate("GracefulNodeShutdownBasedOnPodPriority")),
    (Some(Kubelet), "tracing", NeedsGate("KubeletTracing")),

    (Some(KubeProxy), "mode", BetterSetBy("kubeProxy.mode")),
    (Some(KubeProxy), "iptables.minSyncPeriod", AtMost(1.0, "iptables.syncPeriod", 30.0)),
    (Some(KubeProxy), "detectLocalMode", ItemNeeds("BridgeInterface", "detectLocal.bridgeInterface")),
    (Some(KubeProxy), "detectLocalMode", ItemNeeds("InterfaceNamePrefix", "detectLocal.interfaceNamePrefix")),

    (Some(Scheduler), "leaderElection.renewDeadline", Below(10.0, "leaderElection.leaseDuration", 15.0)),
    (Some(Scheduler), "podInitialBackoffSeconds", AtMost(1.0, "podMaxBackoffSeconds", 10.0)),

    (Some(ApiServer), "enable-admission-plugins", AddsUp),
    (Some(ApiServer), "etcd-servers etcd-cafile etcd-certfile etcd-keyfile", Vital("cluster.etcd.external")),
    (Some(ApiServer), "client-ca-file tls-cert-file tls-private-key-file service-account-key-file service-account-signing-key-file", Vital("pki")),
    (Some(ApiServer), "service-account-issuer", Vital("cluster.dnsDomain")),
    (Some(ApiServer), "secure-port", SetBy("cluster.apiPort")),
    (Some(ApiServer), "service-cluster-ip-range", SetBy("cluster.serviceSubnet")),
    (Some(ApiServer), "service-node-port-range", BetterSetBy("cluster.nodePortRange")),
    (Some(ApiServer), "admission-control", Excludes("enable-admission-plugins disable-admission-plugins")),
    (Some(ApiServer), "authentication-config", Excludes("oidc-*")),
    (Some(ApiServer), "authorization-config", Excludes("authorization-mode authorization-webhook-*")),
    (Some(ApiServer), "service-account-signing-endpoint", Excludes("service-account-key-file service-account-signing-key-file")),
    (Some(ApiServer), "authentication-config", NeedsGate("StructuredAuthenticationConfiguration")),
    (Some(ApiServer), "authorization-config", NeedsGate("StructuredAuthorizationConfiguration")),
    (Some(ApiServer), "tracing-config-file", NeedsGate("APIServerTracing")),
    (Some(ApiServer), "encryption-provider-config-automatic-reload", Needs("encryption-provider-config")),
    (Some(ApiServer), "oidc-issuer-url", Needs("oidc-client-id")),
    (Some(ApiServer), "oidc-*", Needs("oidc-issuer-url")),
    (Some(ApiServer), "coordinated-leadership-retry-period", Below(2.0, "coordinated-leadership-renew-deadline", 10.0)),
    (Some(ApiServer), "coordinated-leadership-renew-deadline", Below(10.0, "coordinated-leadership-lease-duration", 15.0)),
    (Some(ApiServer), "authorization-policy-file", NeedsItem("authorization-mode", "ABAC")),
    (Some(ApiServer), "authorization-webhook-config-file", NeedsItem("authorization-mode", "Webhook")),
    (Some(ApiServer), "authorization-mode", ItemNeeds("ABAC", "authorization-policy-file")),
    (Some(ApiServer), "authorization-mode", ItemNeeds("Webhook", "authorization-webhook-config-file")),
    (Some(ApiServer), "enable-admission-plugins", ItemNeeds("EventRateLimit", "admission-control-config-file")),
    (Some(ApiServer), "enable-admission-plugins", ItemNeeds("ImagePolicyWebhook", "admission-control-config-file")),

    (Some(ControllerManager), "cluster-cidr", BetterSetBy("cluster.podSubnet")),
    (Some(ControllerManager), "service-cluster-ip-range", BetterSetBy("cluster.serviceSubnet")),
    (Some(ControllerManager), "node-cidr-mask-size-ipv4 node-cidr-mask-size-ipv6", Excludes("node-cidr-mask-size")),
    (Some(ControllerManager), "cluster-signing-kube* cluster-signing-legacy-*", Excludes("cluster-signing-cert-file cluster-signing-key-file")),
];

pub fn rows(component: Component) -> impl Iterator<Item = (&'static str, &'static Tie)> {
    let rows = TIES
        .iter()
        .filter(move |(owner, _, _)| owner.is_none_or(|owner| owner == component));
    rows.map(|(_, names, tie)| (*names, tie))
}

pub fn of(component: Component, name: &str) -> impl Iterator<Item = &'static Tie> {
    rows(component).filter_map(move |(patterns, tie)| names(patterns, name).then_some(tie))
}

pub fn adds_up(component: Component, flag: &str) -> bool {
    of(component, flag).any(|tie| matches!(tie, AddsUp))
}

pub fn is_left_out(component: Component, name: &str, text: &str) -> bool {
    of(component, name).any(|tie| matches!(tie, DefaultIs(default) if *default == text))
}
