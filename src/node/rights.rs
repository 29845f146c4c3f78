//! Which identities only the control plane may hold.

const ADMIN_GROUPS: [&str; 2] = ["system:masters", "kubeadm:cluster-admins"];
const ADMIN_USERS: [&str; 3] = [
    "system:kube-controller-manager",
    "system:kube-scheduler",
    "kube-apiserver-kubelet-client",
];

/// Whether a client certificate with this common name and these organizations can take over the cluster.
pub fn is_admin(user: &str, groups: &[String]) -> bool {
    groups
        .iter()
        .any(|group| ADMIN_GROUPS.contains(&group.as_str()))
        || ADMIN_USERS.contains(&user)
        || user.starts_with("system:serviceaccount:kube-system:")
}
