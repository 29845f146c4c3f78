//! The API versions that came or went after Kubernetes 1.15.

/// The version; the kinds, or any; the minors from which and until which it is served; and the
/// version to use when it is not.
#[rustfmt::skip]
const SERVED: &[(&str, &str, u64, u64, &str)] = &[
    ("admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding", 30, STILL, ""),
    ("admissionregistration.k8s.io/v1", "MutatingAdmissionPolicy MutatingAdmissionPolicyBinding", 36, STILL, ""),
    ("admissionregistration.k8s.io/v1beta1", "MutatingWebhookConfiguration ValidatingWebhookConfiguration", 0, 22, "admissionregistration.k8s.io/v1"),
    ("apiextensions.k8s.io/v1beta1", "", 0, 22, "apiextensions.k8s.io/v1"),
    ("apiregistration.k8s.io/v1beta1", "", 0, 22, "apiregistration.k8s.io/v1"),
    ("apps/v1beta1", "", 0, 16, "apps/v1"),
    ("apps/v1beta2", "", 0, 16, "apps/v1"),
    ("autoscaling/v2", "", 23, STILL, "autoscaling/v2beta2"),
    ("autoscaling/v2beta1", "", 0, 25, "autoscaling/v2"),
    ("autoscaling/v2beta2", "", 0, 26, "autoscaling/v2"),
    ("batch/v1", "CronJob", 21, STILL, "batch/v1beta1"),
    ("batch/v1beta1", "", 0, 25, "batch/v1"),
    ("certificates.k8s.io/v1beta1", "CertificateSigningRequest", 0, 22, "certificates.k8s.io/v1"),
    ("coordination.k8s.io/v1beta1", "Lease", 0, 22, "coordination.k8s.io/v1"),
    ("discovery.k8s.io/v1", "", 21, STILL, "discovery.k8s.io/v1beta1"),
    ("discovery.k8s.io/v1beta1", "", 0, 25, "discovery.k8s.io/v1"),
    ("extensions/v1beta1", "Ingress", 0, 22, "networking.k8s.io/v1"),
    ("extensions/v1beta1", "DaemonSet Deployment ReplicaSet", 0, 16, "apps/v1"),
    ("extensions/v1beta1", "NetworkPolicy", 0, 16, "networking.k8s.io/v1"),
    ("extensions/v1beta1", "PodSecurityPolicy", 0, 16, ""),
    ("flowcontrol.apiserver.k8s.io/v1", "", 29, STILL, ""),
    ("flowcontrol.apiserver.k8s.io/v1beta1", "", 20, 26, ""),
    ("flowcontrol.apiserver.k8s.io/v1beta2", "", 23, 29, ""),
    ("flowcontrol.apiserver.k8s.io/v1beta3", "", 26, 32, ""),
    ("networking.k8s.io/v1", "Ingress IngressClass", 19, STILL, "networking.k8s.io/v1beta1"),
    ("networking.k8s.io/v1", "IPAddress ServiceCIDR", 33, STILL, ""),
    ("networking.k8s.io/v1beta1", "Ingress IngressClass", 0, 22, "networking.k8s.io/v1"),
    ("node.k8s.io/v1", "", 20, STILL, "node.k8s.io/v1beta1"),
    ("node.k8s.io/v1beta1", "", 0, 25, "node.k8s.io/v1"),
    ("policy/v1", "", 21, STILL, "policy/v1beta1"),
    ("policy/v1beta1", "PodDisruptionBudget", 0, 25, "policy/v1"),
    ("policy/v1beta1", "PodSecurityPolicy", 0, 25, ""),
    ("rbac.authorization.k8s.io/v1beta1", "", 0, 22, "rbac.authorization.k8s.io/v1"),
    ("resource.k8s.io/v1", "", 34, STILL, ""),
    ("scheduling.k8s.io/v1beta1", "PriorityClass", 0, 22, "scheduling.k8s.io/v1"),
    ("storage.k8s.io/v1", "CSIDriver", 18, STILL, "storage.k8s.io/v1beta1"),
    ("storage.k8s.io/v1", "CSIStorageCapacity", 24, STILL, "storage.k8s.io/v1beta1"),
    ("storage.k8s.io/v1", "VolumeAttributesClass", 34, STILL, ""),
    ("storage.k8s.io/v1beta1", "CSIDriver CSINode StorageClass VolumeAttachment", 0, 22, "storage.k8s.io/v1"),
    ("storage.k8s.io/v1beta1", "CSIStorageCapacity", 21, 27, "storage.k8s.io/v1"),
];

const STILL: u64 = u64::MAX;

/// The cause and the remedy, if the minor is known not to serve this kind in this version.
pub fn unserved(api_version: &str, kind: &str, minor: u64) -> Option<String> {
    let (.., first, gone, other) = SERVED.iter().find(|(version, kinds, ..)| {
        *version == api_version && (kinds.is_empty() || kinds.split(' ').any(|it| it == kind))
    })?;
    let cause = match minor {
        _ if minor < *first => format!("is not served before Kubernetes 1.{first}"),
        _ if minor >= *gone => format!("was removed in Kubernetes 1.{gone}"),
        _ => return None,
    };
    let other = Some(other).filter(|it| !it.is_empty());
    let remedy = other
        .map(|it| format!(", or change it to {it}"))
        .unwrap_or_default();
    Some(format!(
        "{kind} in {api_version} {cause}; use the add-on's release for 1.{minor}{remedy}"
    ))
}
