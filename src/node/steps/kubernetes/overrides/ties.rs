//! What hangs on a flag or a field.

use crate::node::steps::kubernetes::args::matches_any;
use crate::release::Component::{self, *};
use Tie::*;

pub enum Tie {
    /// Its items are added to nodebake's, and `-NAME` takes one of those out.
    AddsUp,
    /// It takes the place of these. nodebake's are dropped, and the user's refused.
    Excludes(&'static [&'static str]),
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

pub struct Row {
    /// `None` stands for every component.
    component: Option<Component>,
    /// The names of flags and fields.
    pub names: &'static [&'static str],
    pub tie: Tie,
}

const fn for_all(names: &'static [&'static str], tie: Tie) -> Row {
    Row {
        component: None,
        names,
        tie,
    }
}

const fn for_one(component: Component, names: &'static [&'static str], tie: Tie) -> Row {
    Row {
        component: Some(component),
        names,
        tie,
    }
}

/// A flag that sets a field has that field's constraints.
#[rustfmt::skip]
const TIES: &[Row] = &[
    for_all(&["feature-gates"], AddsUp),
    for_all(&["help", "version", "write-config-to", "cleanup", "init-only", "runonce"], Ends),
    for_all(&["admission-control", "advertise-address", "allow-metric-labels", "cpu-manager-policy-options", "dynamic-config-dir", "oidc-*", "tls-sni-cert-key", "topology-manager-policy-options", "tracing.endpoint"], DefaultIs("")),
    for_all(&["help"], DefaultIs("false")),
    for_all(&["oidc-username-claim"], DefaultIs("sub")),
    for_all(&["oidc-signing-algs"], DefaultIs("RS256")),
    for_all(&["log-json-*", "log-text-*", "logging.options.json.*", "logging.options.text.*"], NeedsGate("LoggingAlphaOptions")),
    for_all(&["log-backtrace-at"], DefaultIs(":0")),
    for_all(&["config", "kubeconfig", "clientConnection.kubeconfig"], Vital("paths.config")),
    for_all(&["cert-dir", "log-dir", "flex-volume-plugin-dir"], WritesIn),
    for_all(&["audit-log-path", "log-file", "debug-socket-path"], WritesBeside),
    for_all(&["tls-sni-cert-key", "admission-control-config-file", "authentication-config", "authorization-config", "encryption-provider-config", "cloud-config", "image-credential-provider-config"], Reads),
    for_all(&["tls-cert-file"], Needs("tls-private-key-file")),
    for_all(&["tls-private-key-file"], Needs("tls-cert-file")),
    for_all(&["leader-elect-renew-deadline"], Below(10.0, "leader-elect-lease-duration", 15.0)),

    for_one(Kubelet, &["node-labels", "register-with-taints"], AddsUp),
    for_one(Kubelet, &["bootstrap-kubeconfig"], Vital("paths.config")),
    for_one(Kubelet, &["hostname-override"], SetBy("the node's name in `nodes`")),
    for_one(Kubelet, &["imageGCLowThresholdPercent"], Below(80.0, "imageGCHighThresholdPercent", 85.0)),
    for_one(Kubelet, &["shutdownGracePeriodCriticalPods"], AtMost(0.0, "shutdownGracePeriod", 0.0)),
    for_one(Kubelet, &["shutdownGracePeriodByPodPriority"], Excludes(&["shutdownGracePeriod", "shutdownGracePeriodCriticalPods"])),
    for_one(Kubelet, &["reservedSystemCPUs"], Excludes(&["systemReservedCgroup", "kubeReservedCgroup"])),
    for_one(Kubelet, &["evictionSoft"], Needs("evictionSoftGracePeriod")),
    for_one(Kubelet, &["systemCgroups"], Needs("cgroupRoot")),
    for_one(Kubelet, &["exit-on-lock-contention"], Needs("lock-file")),
    for_one(Kubelet, &["image-credential-provider-config"], Needs("image-credential-provider-bin-dir")),
    for_one(Kubelet, &["enforceNodeAllocatable"], ItemNeeds("kube-reserved", "kubeReservedCgroup")),
    for_one(Kubelet, &["enforceNodeAllocatable"], ItemNeeds("system-reserved", "systemReservedCgroup")),
    for_one(Kubelet, &["crashLoopBackOff.maxContainerRestartPeriod"], NeedsGate("KubeletCrashLoopBackOffMax")),
    for_one(Kubelet, &["cpuCFSQuotaPeriod"], Unless(0.1, &NeedsGate("CustomCPUCFSQuotaPeriod"))),
    for_one(Kubelet, &["maxParallelImagePulls"], Unless(1.0, &Excludes(&["serializeImagePulls"]))),
    for_one(Kubelet, &["cgroupsPerQOS"], OffNeedsEmpty("enforceNodeAllocatable")),
    for_one(Kubelet, &["staticPodPath"], Vital("paths.manifests")),
    for_one(Kubelet, &["dynamic-config-dir"], NeedsGate("DynamicKubeletConfig")),
    for_one(Kubelet, &["enableSystemLogQuery"], NeedsGate("NodeLogQuery")),
    for_one(Kubelet, &["imageMaximumGCAge"], NeedsGate("ImageMaximumGCAge")),
    for_one(Kubelet, &["imagePullCredentialsVerificationPolicy", "preloadedImagesVerificationAllowlist"], NeedsGate("KubeletEnsureSecretPulledImages")),
    for_one(Kubelet, &["memorySwap.swapBehavior"], NeedsGate("NodeSwap")),
    for_one(Kubelet, &["seccompDefault"], NeedsGate("SeccompDefault")),
    for_one(Kubelet, &["serverTLSBootstrap"], NeedsGate("RotateKubeletServerCertificate")),
    for_one(Kubelet, &["shutdownGracePeriod"], NeedsGate("GracefulNodeShutdown")),
    for_one(Kubelet, &["shutdownGracePeriodByPodPriority"], NeedsGate("GracefulNodeShutdownBasedOnPodPriority")),
    for_one(Kubelet, &["tracing"], NeedsGate("KubeletTracing")),

    for_one(KubeProxy, &["mode"], BetterSetBy("kubeProxy.mode")),
    for_one(KubeProxy, &["iptables.minSyncPeriod"], AtMost(1.0, "iptables.syncPeriod", 30.0)),
    for_one(KubeProxy, &["detectLocalMode"], ItemNeeds("BridgeInterface", "detectLocal.bridgeInterface")),
    for_one(KubeProxy, &["detectLocalMode"], ItemNeeds("InterfaceNamePrefix", "detectLocal.interfaceNamePrefix")),

    for_one(Scheduler, &["leaderElection.renewDeadline"], Below(10.0, "leaderElection.leaseDuration", 15.0)),
    for_one(Scheduler, &["podInitialBackoffSeconds"], AtMost(1.0, "podMaxBackoffSeconds", 10.0)),

    for_one(ApiServer, &["enable-admission-plugins"], AddsUp),
    for_one(ApiServer, &["etcd-servers", "etcd-cafile", "etcd-certfile", "etcd-keyfile"], Vital("cluster.etcd.external")),
    for_one(ApiServer, &["client-ca-file", "tls-cert-file", "tls-private-key-file", "service-account-key-file", "service-account-signing-key-file"], Vital("pki")),
    for_one(ApiServer, &["service-account-issuer"], Vital("cluster.dnsDomain")),
    for_one(ApiServer, &["secure-port"], SetBy("cluster.apiPort")),
    for_one(ApiServer, &["service-cluster-ip-range"], SetBy("cluster.serviceSubnet")),
    for_one(ApiServer, &["service-node-port-range"], BetterSetBy("cluster.nodePortRange")),
    for_one(ApiServer, &["admission-control"], Excludes(&["enable-admission-plugins", "disable-admission-plugins"])),
    for_one(ApiServer, &["authentication-config"], Excludes(&["oidc-*"])),
    for_one(ApiServer, &["authorization-config"], Excludes(&["authorization-mode", "authorization-webhook-*"])),
    for_one(ApiServer, &["service-account-signing-endpoint"], Excludes(&["service-account-key-file", "service-account-signing-key-file"])),
    for_one(ApiServer, &["authentication-config"], NeedsGate("StructuredAuthenticationConfiguration")),
    for_one(ApiServer, &["authorization-config"], NeedsGate("StructuredAuthorizationConfiguration")),
    for_one(ApiServer, &["tracing-config-file"], NeedsGate("APIServerTracing")),
    for_one(ApiServer, &["encryption-provider-config-automatic-reload"], Needs("encryption-provider-config")),
    for_one(ApiServer, &["oidc-issuer-url"], Needs("oidc-client-id")),
    for_one(ApiServer, &["oidc-*"], Needs("oidc-issuer-url")),
    for_one(ApiServer, &["coordinated-leadership-retry-period"], Below(2.0, "coordinated-leadership-renew-deadline", 10.0)),
    for_one(ApiServer, &["coordinated-leadership-renew-deadline"], Below(10.0, "coordinated-leadership-lease-duration", 15.0)),
    for_one(ApiServer, &["authorization-policy-file"], NeedsItem("authorization-mode", "ABAC")),
    for_one(ApiServer, &["authorization-webhook-config-file"], NeedsItem("authorization-mode", "Webhook")),
    for_one(ApiServer, &["authorization-mode"], ItemNeeds("ABAC", "authorization-policy-file")),
    for_one(ApiServer, &["authorization-mode"], ItemNeeds("Webhook", "authorization-webhook-config-file")),
    for_one(ApiServer, &["enable-admission-plugins"], ItemNeeds("EventRateLimit", "admission-control-config-file")),
    for_one(ApiServer, &["enable-admission-plugins"], ItemNeeds("ImagePolicyWebhook", "admission-control-config-file")),

    for_one(ControllerManager, &["cluster-cidr"], BetterSetBy("cluster.podSubnet")),
    for_one(ControllerManager, &["service-cluster-ip-range"], BetterSetBy("cluster.serviceSubnet")),
    for_one(ControllerManager, &["node-cidr-mask-size-ipv4", "node-cidr-mask-size-ipv6"], Excludes(&["node-cidr-mask-size"])),
    for_one(ControllerManager, &["cluster-signing-kube*", "cluster-signing-legacy-*"], Excludes(&["cluster-signing-cert-file", "cluster-signing-key-file"])),
];

pub fn rows(component: Component) -> impl Iterator<Item = &'static Row> {
    TIES.iter()
        .filter(move |row| row.component.is_none_or(|owner| owner == component))
}

pub fn of(component: Component, name: &str) -> impl Iterator<Item = &'static Tie> {
    rows(component).filter_map(move |row| matches_any(row.names, name).then_some(&row.tie))
}

pub fn adds_up(component: Component, flag: &str) -> bool {
    of(component, flag).any(|tie| matches!(tie, AddsUp))
}

pub fn is_left_out(component: Component, name: &str, text: &str) -> bool {
    of(component, name).any(|tie| matches!(tie, DefaultIs(default) if *default == text))
}
