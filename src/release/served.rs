//! The APIs that each Kubernetes release serves by default.

use std::collections::BTreeSet;
use std::ops::Range;

struct Api {
    version: &'static str,
    kinds: &'static [&'static str],
    minors: Range<u64>,
    /// The version to use in a release that does not serve this one.
    instead: Option<&'static str>,
}

const NO_END: u64 = u64::MAX;
const ALWAYS: Range<u64> = 0..NO_END;

const fn api(version: &'static str, minors: Range<u64>, kinds: &'static [&'static str]) -> Api {
    Api {
        version,
        kinds,
        minors,
        instead: None,
    }
}

impl Api {
    const fn or(self, instead: &'static str) -> Self {
        Self {
            instead: Some(instead),
            ..self
        }
    }
}

const CORE: &[&str] = &[
    "Binding",
    "ComponentStatus",
    "ConfigMap",
    "Endpoints",
    "Event",
    "LimitRange",
    "Namespace",
    "Node",
    "PersistentVolume",
    "PersistentVolumeClaim",
    "Pod",
    "PodTemplate",
    "ReplicationController",
    "ResourceQuota",
    "Secret",
    "Service",
    "ServiceAccount",
];
const WEBHOOKS: &[&str] = &[
    "MutatingWebhookConfiguration",
    "ValidatingWebhookConfiguration",
];
const WORKLOADS: &[&str] = &[
    "ControllerRevision",
    "DaemonSet",
    "Deployment",
    "ReplicaSet",
    "StatefulSet",
];
const REVIEWS: &[&str] = &[
    "LocalSubjectAccessReview",
    "SelfSubjectAccessReview",
    "SelfSubjectRulesReview",
    "SubjectAccessReview",
];
const AUTOSCALER: &[&str] = &["HorizontalPodAutoscaler"];
const FLOW_CONTROL: &[&str] = &["FlowSchema", "PriorityLevelConfiguration"];
const ROLES: &[&str] = &["ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding"];

/// The built-in APIs, and the minors that serve them. A test compares this table with real API
/// servers.
#[rustfmt::skip]
const APIS: &[Api] = &[
    api("v1", ALWAYS, CORE),
    api("admissionregistration.k8s.io/v1", ALWAYS, WEBHOOKS),
    api("admissionregistration.k8s.io/v1", 30..NO_END, &["ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"]),
    api("admissionregistration.k8s.io/v1", 36..NO_END, &["MutatingAdmissionPolicy", "MutatingAdmissionPolicyBinding"]),
    api("admissionregistration.k8s.io/v1beta1", 0..22, WEBHOOKS).or("admissionregistration.k8s.io/v1"),
    api("apiextensions.k8s.io/v1", ALWAYS, &["CustomResourceDefinition"]),
    api("apiextensions.k8s.io/v1beta1", 0..22, &["CustomResourceDefinition"]).or("apiextensions.k8s.io/v1"),
    api("apiregistration.k8s.io/v1", ALWAYS, &["APIService"]),
    api("apiregistration.k8s.io/v1beta1", 0..22, &["APIService"]).or("apiregistration.k8s.io/v1"),
    api("apps/v1", ALWAYS, WORKLOADS),
    api("apps/v1beta1", 0..16, WORKLOADS).or("apps/v1"),
    api("apps/v1beta2", 0..16, WORKLOADS).or("apps/v1"),
    api("authentication.k8s.io/v1", ALWAYS, &["TokenReview"]),
    api("authentication.k8s.io/v1", 28..NO_END, &["SelfSubjectReview"]),
    api("authentication.k8s.io/v1beta1", 0..22, &["TokenReview"]).or("authentication.k8s.io/v1"),
    api("authorization.k8s.io/v1", ALWAYS, REVIEWS),
    api("authorization.k8s.io/v1beta1", 0..22, REVIEWS).or("authorization.k8s.io/v1"),
    api("autoscaling/v1", ALWAYS, AUTOSCALER),
    api("autoscaling/v2", 23..NO_END, AUTOSCALER).or("autoscaling/v2beta2"),
    api("autoscaling/v2beta1", 0..25, AUTOSCALER).or("autoscaling/v2"),
    api("autoscaling/v2beta2", 0..26, AUTOSCALER).or("autoscaling/v2"),
    api("batch/v1", ALWAYS, &["Job"]),
    api("batch/v1", 21..NO_END, &["CronJob"]).or("batch/v1beta1"),
    api("batch/v1beta1", 0..25, &["CronJob"]).or("batch/v1"),
    api("certificates.k8s.io/v1", 19..NO_END, &["CertificateSigningRequest"]).or("certificates.k8s.io/v1beta1"),
    api("certificates.k8s.io/v1beta1", 0..22, &["CertificateSigningRequest"]).or("certificates.k8s.io/v1"),
    api("coordination.k8s.io/v1", ALWAYS, &["Lease"]),
    api("coordination.k8s.io/v1beta1", 0..22, &["Lease"]).or("coordination.k8s.io/v1"),
    api("discovery.k8s.io/v1", 21..NO_END, &["EndpointSlice"]).or("discovery.k8s.io/v1beta1"),
    api("discovery.k8s.io/v1beta1", 0..25, &["EndpointSlice"]).or("discovery.k8s.io/v1"),
    api("events.k8s.io/v1", 19..NO_END, &["Event"]).or("events.k8s.io/v1beta1"),
    api("events.k8s.io/v1beta1", 0..25, &["Event"]).or("events.k8s.io/v1"),
    api("extensions/v1beta1", 0..22, &["Ingress"]).or("networking.k8s.io/v1"),
    api("extensions/v1beta1", 0..16, &["DaemonSet", "Deployment", "ReplicaSet"]).or("apps/v1"),
    api("extensions/v1beta1", 0..16, &["NetworkPolicy"]).or("networking.k8s.io/v1"),
    api("extensions/v1beta1", 0..16, &["PodSecurityPolicy"]),
    api("flowcontrol.apiserver.k8s.io/v1", 29..NO_END, FLOW_CONTROL),
    api("flowcontrol.apiserver.k8s.io/v1beta1", 20..26, FLOW_CONTROL),
    api("flowcontrol.apiserver.k8s.io/v1beta2", 23..29, FLOW_CONTROL),
    api("flowcontrol.apiserver.k8s.io/v1beta3", 26..32, FLOW_CONTROL),
    api("networking.k8s.io/v1", ALWAYS, &["NetworkPolicy"]),
    api("networking.k8s.io/v1", 19..NO_END, &["Ingress", "IngressClass"]).or("networking.k8s.io/v1beta1"),
    api("networking.k8s.io/v1", 33..NO_END, &["IPAddress", "ServiceCIDR"]),
    api("networking.k8s.io/v1beta1", 0..22, &["Ingress"]).or("networking.k8s.io/v1"),
    api("networking.k8s.io/v1beta1", 18..22, &["IngressClass"]).or("networking.k8s.io/v1"),
    api("node.k8s.io/v1", 20..NO_END, &["RuntimeClass"]).or("node.k8s.io/v1beta1"),
    api("node.k8s.io/v1beta1", 0..25, &["RuntimeClass"]).or("node.k8s.io/v1"),
    api("policy/v1", 21..NO_END, &["PodDisruptionBudget"]).or("policy/v1beta1"),
    api("policy/v1beta1", 0..25, &["PodDisruptionBudget"]).or("policy/v1"),
    api("policy/v1beta1", 0..25, &["PodSecurityPolicy"]),
    api("rbac.authorization.k8s.io/v1", ALWAYS, ROLES),
    api("rbac.authorization.k8s.io/v1beta1", 0..22, ROLES).or("rbac.authorization.k8s.io/v1"),
    api("resource.k8s.io/v1", 34..NO_END, &["DeviceClass", "ResourceClaim", "ResourceClaimTemplate", "ResourceSlice"]),
    api("scheduling.k8s.io/v1", ALWAYS, &["PriorityClass"]),
    api("scheduling.k8s.io/v1beta1", 0..22, &["PriorityClass"]).or("scheduling.k8s.io/v1"),
    api("storage.k8s.io/v1", ALWAYS, &["CSINode", "StorageClass", "VolumeAttachment"]),
    api("storage.k8s.io/v1", 18..NO_END, &["CSIDriver"]).or("storage.k8s.io/v1beta1"),
    api("storage.k8s.io/v1", 24..NO_END, &["CSIStorageCapacity"]).or("storage.k8s.io/v1beta1"),
    api("storage.k8s.io/v1", 34..NO_END, &["VolumeAttributesClass"]),
    api("storage.k8s.io/v1beta1", 0..22, &["CSIDriver", "CSINode", "StorageClass", "VolumeAttachment"]).or("storage.k8s.io/v1"),
    api("storage.k8s.io/v1beta1", 21..27, &["CSIStorageCapacity"]).or("storage.k8s.io/v1"),
];

/// Each API version that the minor serves, alone and with each of its kinds, as in `apps/v1/Deployment`.
pub fn served_apis(minor: u64) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for api in APIS.iter().filter(|api| api.minors.contains(&minor)) {
        names.insert(api.version.to_owned());
        names.extend(
            api.kinds
                .iter()
                .map(|kind| format!("{}/{kind}", api.version)),
        );
    }
    names
}

/// The cause and the remedy, if the minor is known not to serve this kind in this version.
pub fn unserved(api_version: &str, kind: &str, minor: u64) -> Option<String> {
    let api = APIS
        .iter()
        .find(|api| api.version == api_version && api.kinds.contains(&kind))?;
    let cause = if minor < api.minors.start {
        format!("is not served before Kubernetes 1.{}", api.minors.start)
    } else if minor >= api.minors.end {
        format!("was removed in Kubernetes 1.{}", api.minors.end)
    } else {
        return None;
    };
    let remedy = api
        .instead
        .map(|version| format!(", or change it to {version}"))
        .unwrap_or_default();
    Some(format!(
        "{kind} in {api_version} {cause}; use the add-on's release for 1.{minor}{remedy}"
    ))
}
