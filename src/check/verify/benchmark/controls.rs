//! The controls of the CIS Kubernetes Benchmark 1.12, with its numbers. The tests follow kube-bench's definitions.

use super::control::NamedCheck::*;
use super::control::Test::*;
use super::control::{Control, Test};
use super::demand::Demand::*;
use super::file_demand::FileDemand::*;
use super::files::Files::*;
use super::pods::{file_of, pod};
use crate::check::verify::outcome::{Finding, NotRun, Outcome};
use crate::check::verify::survey::Survey;

const API: &str = "kube-apiserver";
const MANAGER: &str = "kube-controller-manager";
const SCHEDULER: &str = "kube-scheduler";
const ETCD: &str = "etcd";
const PROXY: &str = "kube-proxy";

const ENABLED: &str = "enable-admission-plugins";
const DISABLED: &str = "disable-admission-plugins";
const KUBECONFIGS: &[&str] = &["kubeconfig", "bootstrap-kubeconfig"];
const NO_DEFAULTS: [&str; 2] = [""; 2];
const STRONG_CIPHERS: &[&str] = &[
    "TLS_AES_128_GCM_SHA256",
    "TLS_AES_256_GCM_SHA384",
    "TLS_CHACHA20_POLY1305_SHA256",
    "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256",
    "TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384",
    "TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305",
    "TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256",
    "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256",
    "TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384",
    "TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305",
    "TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256",
];

const fn automated(number: &'static str, summary: &'static str, test: Test) -> Control {
    Control {
        number,
        is_automated: true,
        summary,
        test,
        named_check: None,
    }
}

const fn manual(number: &'static str, summary: &'static str, test: Test) -> Control {
    Control {
        number,
        is_automated: false,
        summary,
        test,
        named_check: None,
    }
}

#[rustfmt::skip]
pub const CONTROLS: &[Control] = &[
    automated("1.1.1", "Only its owner may use the API server's manifest", File(ManifestOf(API), Mode(0o600))),
    automated("1.1.2", "Root owns the API server's manifest", File(ManifestOf(API), Owner("root"))),
    automated("1.1.3", "Only its owner may use the controller manager's manifest", File(ManifestOf(MANAGER), Mode(0o600))),
    automated("1.1.4", "Root owns the controller manager's manifest", File(ManifestOf(MANAGER), Owner("root"))),
    automated("1.1.5", "Only its owner may use the scheduler's manifest", File(ManifestOf(SCHEDULER), Mode(0o600))),
    automated("1.1.6", "Root owns the scheduler's manifest", File(ManifestOf(SCHEDULER), Owner("root"))),
    automated("1.1.7", "Only its owner may use etcd's manifest", File(ManifestOf(ETCD), Mode(0o600))),
    automated("1.1.8", "Root owns etcd's manifest", File(ManifestOf(ETCD), Owner("root"))),
    manual("1.1.9", "Only their owner may use the CNI configurations", File(Cni, Mode(0o600))),
    manual("1.1.10", "Root owns the CNI configurations", File(Cni, Owner("root"))),
    automated("1.1.11", "Only its owner may enter etcd's data folder", File(NamedBy(ETCD, "data-dir"), Mode(0o700))),
    automated("1.1.12", "The user etcd owns etcd's data folder", File(NamedBy(ETCD, "data-dir"), Owner("etcd"))),
    automated("1.1.13", "Only its owner may use the admin's kubeconfig", File(Admin, Mode(0o600))),
    automated("1.1.14", "Root owns the admin's kubeconfig", File(Admin, Owner("root"))),
    automated("1.1.15", "Only its owner may use the scheduler's kubeconfig", File(NamedBy(SCHEDULER, "authentication-kubeconfig"), Mode(0o600))),
    automated("1.1.16", "Root owns the scheduler's kubeconfig", File(NamedBy(SCHEDULER, "authentication-kubeconfig"), Owner("root"))),
    automated("1.1.17", "Only its owner may use the controller manager's kubeconfig", File(NamedBy(MANAGER, "kubeconfig"), Mode(0o600))),
    automated("1.1.18", "Root owns the controller manager's kubeconfig", File(NamedBy(MANAGER, "kubeconfig"), Owner("root"))),
    automated("1.1.19", "Root owns the folder of certificates, and all in it", File(Pki, Owner("root"))),
    manual("1.1.20", "Only their owner may change the certificates", File(Certificates, Mode(0o644))),
    manual("1.1.21", "Only their owner may use the keys", File(Keys, Mode(0o600))),

    manual("1.2.1", "The API server answers no anonymous request", Flag(API, &["anonymous-auth"], Is("false"))),
    automated("1.2.2", "The API server has no file of static tokens", Flag(API, &["token-auth-file"], Unset)),
    manual("1.2.3", "The API server refuses Services with external addresses", Flag(API, &[ENABLED], Has("DenyServiceExternalIPs"))),
    automated("1.2.4", "The API server presents a client certificate to kubelets", Flag(API, &["kubelet-client-certificate", "kubelet-client-key"], Set)),
    automated("1.2.5", "The API server checks kubelets' certificates", Flag(API, &["kubelet-certificate-authority"], Set)),
    automated("1.2.6", "The API server does not allow every request", Flag(API, &["authorization-mode"], Lacks(&["AlwaysAllow"]))),
    automated("1.2.7", "The API server uses Node authorization", Flag(API, &["authorization-mode"], Has("Node"))),
    automated("1.2.8", "The API server uses RBAC authorization", Flag(API, &["authorization-mode"], Has("RBAC"))),
    manual("1.2.9", "The API server limits the rate of events", Flag(API, &[ENABLED], Has("EventRateLimit"))),
    automated("1.2.10", "The API server does not have the plugin AlwaysAdmit", Flag(API, &[ENABLED], Lacks(&["AlwaysAdmit"]))),
    manual("1.2.11", "The API server has the plugin AlwaysPullImages", Flag(API, &[ENABLED], Has("AlwaysPullImages"))),
    automated("1.2.12", "The API server keeps the plugin ServiceAccount", Flag(API, &[DISABLED], Lacks(&["ServiceAccount"]))),
    automated("1.2.13", "The API server keeps the plugin NamespaceLifecycle", Flag(API, &[DISABLED], Lacks(&["NamespaceLifecycle"]))),
    automated("1.2.14", "The API server limits what a kubelet may change", Flag(API, &[ENABLED], Has("NodeRestriction"))),
    automated("1.2.15", "The API server has profiling turned off", Flag(API, &["profiling"], Is("false"))),
    automated("1.2.16", "The API server writes an audit log", Flag(API, &["audit-log-path"], Set)),
    automated("1.2.17", "The API server keeps old audit logs for 30 days", Flag(API, &["audit-log-maxage"], AtLeast(30))),
    automated("1.2.18", "The API server keeps 10 old audit logs", Flag(API, &["audit-log-maxbackup"], AtLeast(10))),
    automated("1.2.19", "The API server lets an audit log grow to 100 MB", Flag(API, &["audit-log-maxsize"], AtLeast(100))),
    manual("1.2.20", "The API server's request timeout suits your environment", Person),
    automated("1.2.21", "The API server refuses a token whose service account is gone", Flag(API, &["service-account-lookup"], IsOrUnset("true"))),
    automated("1.2.22", "The API server has a key for service accounts' tokens", Flag(API, &["service-account-key-file"], Set)),
    automated("1.2.23", "The API server presents a client certificate to etcd", Flag(API, &["etcd-certfile", "etcd-keyfile"], Set)),
    automated("1.2.24", "The API server has a serving certificate", Flag(API, &["tls-cert-file", "tls-private-key-file"], Set)),
    automated("1.2.25", "The API server has a CA for clients", Flag(API, &["client-ca-file"], Set)),
    automated("1.2.26", "The API server checks etcd's certificate", Flag(API, &["etcd-cafile"], Set)),
    manual("1.2.27", "The API server has a configuration for encryption", Flag(API, &["encryption-provider-config"], Set)),
    manual("1.2.28", "The API server encrypts with secretbox, aescbc or KMS", Other(cipher)),
    manual("1.2.29", "The API server has only strong cipher suites", Flag(API, &["tls-cipher-suites"], Among(STRONG_CIPHERS))),
    automated("1.2.30", "The API server does not extend pods' tokens to a year", Flag(API, &["service-account-extend-token-expiration"], Is("false"))),

    manual("1.3.1", "The controller manager has a limit on terminated pods", Flag(MANAGER, &["terminated-pod-gc-threshold"], Set)),
    automated("1.3.2", "The controller manager has profiling turned off", Flag(MANAGER, &["profiling"], Is("false"))),
    automated("1.3.3", "Each controller has its own service account", Flag(MANAGER, &["use-service-account-credentials"], Is("true"))),
    automated("1.3.4", "The controller manager has the key that signs tokens", Flag(MANAGER, &["service-account-private-key-file"], Set)),
    automated("1.3.5", "The controller manager gives pods the cluster's CA", Flag(MANAGER, &["root-ca-file"], Set)),
    automated("1.3.6", "The controller manager lets kubelets renew their serving certificates", Flag(MANAGER, &["feature-gates"], Lacks(&["RotateKubeletServerCertificate=false"]))),
    automated("1.3.7", "The controller manager listens only on localhost", Flag(MANAGER, &["bind-address"], IsOrUnset("127.0.0.1"))),
    automated("1.4.1", "The scheduler has profiling turned off", Flag(SCHEDULER, &["profiling"], Is("false"))),
    automated("1.4.2", "The scheduler listens only on localhost", Flag(SCHEDULER, &["bind-address"], IsOrUnset("127.0.0.1"))),

    automated("2.1", "etcd has a serving certificate", Flag(ETCD, &["cert-file", "key-file"], Set)),
    automated("2.2", "etcd requires client certificates", Flag(ETCD, &["client-cert-auth"], Is("true"))),
    automated("2.3", "etcd does not use a self-signed serving certificate", Flag(ETCD, &["auto-tls"], IsOrUnset("false"))),
    automated("2.4", "etcd has a certificate for its peers", Flag(ETCD, &["peer-cert-file", "peer-key-file"], Set)),
    automated("2.5", "etcd requires peer certificates", Flag(ETCD, &["peer-client-cert-auth"], Is("true"))),
    automated("2.6", "etcd does not use a self-signed peer certificate", Flag(ETCD, &["peer-auto-tls"], IsOrUnset("false"))),
    manual("2.7", "etcd's CA is not the cluster's CA", Other(etcd_ca)),

    manual("3.1.1", "People do not log in by certificate", Person),
    manual("3.1.2", "People do not log in by service accounts' tokens", Person),
    manual("3.1.3", "People do not log in by bootstrap tokens", Person),
    manual("3.2.1", "There is an audit policy", Flag(API, &["audit-policy-file"], Set)),
    manual("3.2.2", "The audit policy covers your security needs", Person),

    automated("4.1.1", "Only their owner may use the kubelet's unit files", File(KubeletUnit, Mode(0o600))).also_in(FilePermissions),
    automated("4.1.2", "Root owns the kubelet's unit files", File(KubeletUnit, Owner("root"))).also_in(FilePermissions),
    manual("4.1.3", "Only its owner may use kube-proxy's kubeconfig", File(NamedBy(PROXY, "config"), Mode(0o600))),
    manual("4.1.4", "Root owns kube-proxy's kubeconfig", File(NamedBy(PROXY, "config"), Owner("root"))),
    automated("4.1.5", "Only its owner may use the kubelet's kubeconfig", File(KubeletsOwn(KUBECONFIGS), Mode(0o600))).also_in(FilePermissions),
    automated("4.1.6", "Root owns the kubelet's kubeconfig", File(KubeletsOwn(KUBECONFIGS), Owner("root"))).also_in(FilePermissions),
    manual("4.1.7", "Only its owner may change the CA for the kubelet's clients", File(ClientCa, Mode(0o644))).also_in(FilePermissions),
    manual("4.1.8", "Root owns the CA file for the kubelet's clients", File(ClientCa, Owner("root"))).also_in(FilePermissions),
    automated("4.1.9", "Only its owner may use the kubelet's configuration", File(KubeletsOwn(&["config"]), Mode(0o600))).also_in(FilePermissions),
    automated("4.1.10", "Root owns the kubelet's configuration", File(KubeletsOwn(&["config"]), Owner("root"))).also_in(FilePermissions),

    automated("4.2.1", "The kubelet answers no anonymous request", Kubelet("anonymous-auth", "/authentication/anonymous/enabled", ["false", "true"], Is("false"))).also_in(KubeletSettings),
    automated("4.2.2", "The kubelet does not allow every request", Kubelet("authorization-mode", "/authorization/mode", ["Webhook", "AlwaysAllow"], Lacks(&["AlwaysAllow"]))).also_in(KubeletSettings),
    automated("4.2.3", "The kubelet has a CA for clients", Kubelet("client-ca-file", "/authentication/x509/clientCAFile", NO_DEFAULTS, Set)).also_in(KubeletSettings),
    manual("4.2.4", "The kubelet has no read-only port", Kubelet("read-only-port", "/readOnlyPort", ["0", "10255"], Is("0"))).also_in(KubeletSettings),
    manual("4.2.5", "The kubelet times out idle streams", Kubelet("streaming-connection-idle-timeout", "/streamingConnectionIdleTimeout", ["4h"; 2], Lacks(&["0", "0s", "0m", "0h"]))).also_in(KubeletSettings),
    automated("4.2.6", "The kubelet keeps its iptables chains", Kubelet("make-iptables-util-chains", "/makeIPTablesUtilChains", NO_DEFAULTS, IsOrUnset("true"))).also_in(KubeletSettings),
    manual("4.2.7", "The kubelet does not override the host name", Other(node_name)),
    manual("4.2.8", "The kubelet's event rate limit suits your environment", Person),
    manual("4.2.9", "The kubelet has a serving certificate from a CA", Other(serving_certificate)),
    automated("4.2.10", "The kubelet renews its client certificate", Kubelet("rotate-certificates", "/rotateCertificates", NO_DEFAULTS, IsOrUnset("true"))).also_in(KubeletSettings),
    manual("4.2.11", "The kubelet may renew its serving certificate", Kubelet("", "/featureGates/RotateKubeletServerCertificate", NO_DEFAULTS, IsOrUnset("true"))),
    manual("4.2.12", "The kubelet has only strong cipher suites", Kubelet("tls-cipher-suites", "/tlsCipherSuites", NO_DEFAULTS, Among(STRONG_CIPHERS))),
    manual("4.2.13", "The kubelet limits each pod's processes", Kubelet("pod-max-pids", "/podPidsLimit", NO_DEFAULTS, AtLeast(1))),
    manual("4.2.14", "The kubelet gives pods the runtime's seccomp profile", Kubelet("seccomp-default", "/seccompDefault", NO_DEFAULTS, Is("true"))),
    automated("4.3.1", "kube-proxy serves its metrics only on localhost", Other(proxy_metrics)),

    manual("5", "The roles, pods, network policies and Secrets of the running cluster are sound", Person),
];

fn cipher(survey: &Survey) -> Outcome {
    let config = file_of(survey, pod(survey, API)?, "encryption-provider-config")?;
    let provider = config["resources"][0]["providers"][0].as_object();
    let name = provider
        .and_then(|provider| provider.keys().next())
        .map_or("", String::as_str);
    Ok(Vec::from_iter(
        Among(&["aescbc", "kms", "secretbox"]).finding("the first provider".into(), name),
    ))
}

fn etcd_ca(survey: &Survey) -> Outcome {
    let read = |name, flag| {
        Ok::<_, NotRun>(
            pod(survey, name)?
                .flag(flag)
                .map(|path| survey.fs.bytes(path))
                .transpose()?
                .flatten(),
        )
    };
    let own = read(ETCD, "trusted-ca-file")?;
    let is_shared = own.is_none() || own == read(API, "client-ca-file")?;
    Ok(Vec::from_iter(is_shared.then(|| {
        Finding::new(
            "etcd --trusted-ca-file",
            "is missing, or is the cluster's CA",
        )
    })))
}

/// Reports a `--hostname-override`, unless it only repeats the machine's host name.
fn node_name(survey: &Survey) -> Outcome {
    let own = survey.fs.text("/etc/hostname")?.unwrap_or_default();
    let other = survey
        .kubelet()?
        .flag("hostname-override")
        .filter(|name| *name != own.trim());
    Ok(Vec::from_iter(other.map(|name| {
        Finding::new("kubelet --hostname-override", format!("is {name:.200}"))
    })))
}

fn serving_certificate(survey: &Survey) -> Outcome {
    let kubelet = survey.kubelet()?;
    if kubelet.awaits_kubeadm() {
        return Err(NotRun::skip("the kubelet's configuration is not there yet"));
    }
    let asks = kubelet
        .text("rotate-server-certificates", "/serverTLSBootstrap")
        .as_deref()
        == Some("true");
    let signs_its_own = !asks && kubelet.path("tls-cert-file", "/tlsCertFile").is_none();
    Ok(Vec::from_iter(
        signs_its_own.then(|| Finding::new("tlsCertFile", "is not set")),
    ))
}

fn proxy_metrics(survey: &Survey) -> Outcome {
    let pod = pod(survey, PROXY)?;
    let config = file_of(survey, pod, "config")?;
    let address = match pod.flag("config") {
        Some(_) => config["metricsBindAddress"].as_str(),
        None => pod.flag("metrics-bind-address"),
    };
    let open = address.filter(|address| {
        !address.is_empty() && !address.starts_with("127.") && !address.starts_with("[::1]")
    });
    Ok(Vec::from_iter(open.map(|address| {
        Finding::new("metricsBindAddress", format!("is {address:.200}"))
    })))
}
