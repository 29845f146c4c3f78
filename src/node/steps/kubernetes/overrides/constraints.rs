//! The constraints between a flag or a field and other settings.

use crate::node::steps::kubernetes::args::matches_any;
use crate::release::Component::{self, *};
use Constraint::*;

pub enum Constraint {
    /// The user's items are added to nodebake's, and `-NAME` removes one of nodebake's.
    AddsUp,
    /// The setting replaces these others. They are dropped if nodebake set them, and refused if the user did.
    Excludes(&'static [&'static str]),
    /// When the setting is on, this other setting must be on too.
    Needs(&'static str),
    /// When the setting has this item, this other setting must be on.
    ItemNeeds(&'static str, &'static str),
    /// When the setting is on, this other flag must have this item.
    NeedsItem(&'static str, &'static str),
    /// When the setting is on, this feature gate must be on too, in the releases that have the gate.
    NeedsGate(&'static str),
    /// When the setting is off, this list must be set, and empty.
    OffNeedsEmpty(&'static str),
    /// The inner constraint applies unless the setting has this value.
    Unless(f64, &'static Constraint),
    /// The component would refuse this spelling of its own default, so the setting is left out.
    DefaultIs(&'static str),
    /// The setting must be less than another. The fields are its default, the other's name and the other's default.
    Below(f64, &'static str, f64),
    /// This is like `Below`, but the two settings may be equal.
    AtMost(f64, &'static str, f64),
    /// The node works only with the value that this setting of the spec gives.
    SetBy(&'static str),
    /// Other files follow this setting of the spec, and would no longer agree.
    BetterSetBy(&'static str),
    /// The node needs the value, so it may be neither dropped nor empty. It comes from this setting of the spec.
    Required(&'static str),
    /// The component does something else, and exits.
    Exits,
    /// The component reads the file or the directory at this path.
    Reads,
    /// The component writes in the directory at this path.
    WritesIn,
    /// The component writes the file at this path, and others beside it.
    WritesBeside,
}

pub struct Row {
    /// `None` stands for every component.
    component: Option<Component>,
    /// The names of flags and fields.
    pub names: &'static [&'static str],
    pub constraint: Constraint,
}

const fn for_all(names: &'static [&'static str], constraint: Constraint) -> Row {
    Row {
        component: None,
        names,
        constraint,
    }
}

const fn for_one(
    component: Component,
    names: &'static [&'static str],
    constraint: Constraint,
) -> Row {
    Row {
        component: Some(component),
        names,
        constraint,
    }
}

/// A flag that sets a field has that field's constraints.
#[rustfmt::skip]
const CONSTRAINTS: &[Row] = &[
    for_all(&["feature-gates"], AddsUp),
    for_all(&["help", "version", "write-config-to", "cleanup", "init-only", "runonce"], Exits),
    for_all(&["admission-control", "advertise-address", "allow-metric-labels", "cpu-manager-policy-options", "dynamic-config-dir", "oidc-*", "tls-sni-cert-key", "topology-manager-policy-options", "tracing.endpoint"], DefaultIs("")),
    for_all(&["help"], DefaultIs("false")),
    for_all(&["oidc-username-claim"], DefaultIs("sub")),
    for_all(&["oidc-signing-algs"], DefaultIs("RS256")),
    for_all(&["log-json-*", "log-text-*", "logging.options.json.*", "logging.options.text.*"], NeedsGate("LoggingAlphaOptions")),
    for_all(&["log-backtrace-at"], DefaultIs(":0")),
    for_all(&["config", "kubeconfig", "clientConnection.kubeconfig"], Required("paths.config")),
    for_all(&["cert-dir", "log-dir", "flex-volume-plugin-dir"], WritesIn),
    for_all(&["audit-log-path", "log-file", "debug-socket-path"], WritesBeside),
    for_all(&["tls-sni-cert-key", "admission-control-config-file", "authentication-config", "authorization-config", "encryption-provider-config", "cloud-config", "image-credential-provider-config"], Reads),
    for_all(&["tls-cert-file"], Needs("tls-private-key-file")),
    for_all(&["tls-private-key-file"], Needs("tls-cert-file")),
    for_all(&["leader-elect-renew-deadline"], Below(10.0, "leader-elect-lease-duration", 15.0)),

    for_one(Kubelet, &["node-labels", "register-with-taints"], AddsUp),
    for_one(Kubelet, &["bootstrap-kubeconfig"], Required("paths.config")),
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
    for_one(Kubelet, &["staticPodPath"], Required("paths.manifests")),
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
    for_one(ApiServer, &["etcd-servers", "etcd-cafile", "etcd-certfile", "etcd-keyfile"], Required("cluster.etcd.external")),
    for_one(ApiServer, &["client-ca-file", "tls-cert-file", "tls-private-key-file", "service-account-key-file", "service-account-signing-key-file"], Required("pki")),
    for_one(ApiServer, &["service-account-issuer"], Required("cluster.dnsDomain")),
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
    CONSTRAINTS
        .iter()
        .filter(move |row| row.component.is_none_or(|owner| owner == component))
}

pub fn of(component: Component, name: &str) -> impl Iterator<Item = &'static Constraint> {
    rows(component).filter_map(move |row| matches_any(row.names, name).then_some(&row.constraint))
}

pub fn adds_up(component: Component, flag: &str) -> bool {
    of(component, flag).any(|constraint| matches!(constraint, AddsUp))
}

pub fn is_left_out(component: Component, name: &str, text: &str) -> bool {
    of(component, name)
        .any(|constraint| matches!(constraint, DefaultIs(default) if *default == text))
}
