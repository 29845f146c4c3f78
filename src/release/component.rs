//! What each component accepts in each release.

use std::sync::LazyLock;

use nodebake_core::platform::keywords;

use super::table::{Presence, Table};

keywords! {
    Component {
        Kubelet = "kubelet",
        KubeProxy = "kube-proxy",
        ApiServer = "kube-apiserver",
        Scheduler = "kube-scheduler",
        ControllerManager = "kube-controller-manager",
    }
}

/// Patterns of removed flags, as [`names`] reads them, each with the remedy to suggest.
const SUCCESSORS: &[(&str, &str)] = &[
    (
        "policy-config* use-legacy-policy-config",
        "a KubeSchedulerConfiguration replaces the Policy: use scheduler.config, or cluster.crossZoneVolumes",
    ),
    (
        "pod-infra-container-image",
        "set kubernetes.images.pause instead",
    ),
    (
        "network-plugin* cni-*",
        "the container runtime runs CNI plugins now: remove it",
    ),
    ("service-account-api-audiences", "use api-audiences instead"),
    (
        "experimental-cluster-signing-duration",
        "use cluster-signing-duration instead",
    ),
    (
        "experimental-encryption-provider-config",
        "use encryption-provider-config instead",
    ),
    ("register-schedulable", "use taints instead"),
];

/// Whether `name` matches one of the space-separated `patterns`. A pattern that ends in `*` is a
/// prefix.
pub fn names(patterns: &str, name: &str) -> bool {
    patterns
        .split(' ')
        .any(|pattern| match pattern.strip_suffix('*') {
            Some(prefix) => name.starts_with(prefix),
            None => name == pattern,
        })
}

macro_rules! table {
    ($name:literal) => {{
        const TEXT: &str = include_str!(concat!("tables/", $name, ".txt"));
        static TABLE: LazyLock<Table> = LazyLock::new(|| Table::parse(TEXT));
        &*TABLE
    }};
}

impl Component {
    pub const ALL: [Self; 5] = [
        Self::Kubelet,
        Self::KubeProxy,
        Self::ApiServer,
        Self::Scheduler,
        Self::ControllerManager,
    ];

    /// The component's key in a node's settings.
    pub fn section(self) -> &'static str {
        match self {
            Self::Kubelet => "kubelet",
            Self::KubeProxy => "kubeProxy",
            Self::ApiServer => "apiServer",
            Self::Scheduler => "scheduler",
            Self::ControllerManager => "controllerManager",
        }
    }

    /// The flags of the component's Linux build, without their dashes. Each flag's state in the table
    /// is its type.
    pub fn flags(self) -> &'static Table {
        match self {
            Self::Kubelet => table!("kubelet-flags"),
            Self::KubeProxy => table!("kube-proxy-flags"),
            Self::ApiServer => table!("kube-apiserver-flags"),
            Self::Scheduler => table!("kube-scheduler-flags"),
            Self::ControllerManager => table!("kube-controller-manager-flags"),
        }
    }

    /// Why the component would not start with this flag, and the remedy, if another release takes the
    /// flag.
    pub fn lacks_flag(self, flag: &str, minor: u64) -> Option<String> {
        match self.flags().presence(flag, minor) {
            Presence::Gone(when) => {
                let successor = SUCCESSORS
                    .iter()
                    .find(|(patterns, _)| names(patterns, flag));
                let remedy = successor.map_or("remove it", |(_, remedy)| *remedy);
                Some(format!(
                    "{self} --{flag} was removed {when}, and 1.{minor} would not start; {remedy}"
                ))
            }
            Presence::Later(first) => Some(format!(
                "{self} 1.{minor} has no --{flag} yet (1.{first} does), and would not start; remove it"
            )),
            Presence::Has(_) | Presence::Unsure | Presence::Unknown => None,
        }
    }

    /// The fields of the component's configuration file, by path. `*` stands for a list's items and a
    /// map's keys.
    pub fn fields(self) -> Option<&'static Table> {
        match self {
            Self::Kubelet => Some(table!("kubelet-fields")),
            Self::KubeProxy => Some(table!("kube-proxy-fields")),
            Self::Scheduler => Some(table!("kube-scheduler-fields")),
            Self::ApiServer | Self::ControllerManager => None,
        }
    }
}

pub fn admission_plugins() -> &'static Table {
    table!("admission-plugins")
}

pub fn cipher_suites() -> &'static Table {
    table!("cipher-suites")
}

/// A feature gate, as one release has it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct FeatureGate {
    pub stage: &'static str,
    pub is_on: bool,
    pub is_locked: bool,
    /// The components that have the gate. This is empty if every component has it.
    components: &'static str,
}

impl FeatureGate {
    pub fn table() -> &'static Table {
        table!("gates")
    }

    pub fn find(name: &str, minor: u64) -> Option<Self> {
        let Presence::Has(state) = Self::table().presence(name, minor) else {
            return None;
        };
        let (state, components) = state.split_once('@').unwrap_or((state, ""));
        let mut words = state.split(',');
        Some(Self {
            stage: words.next()?,
            is_on: words.next()? == "on",
            is_locked: words.next().is_some(),
            components,
        })
    }

    pub fn is_known_to(self, component: Component) -> bool {
        let mut named = self.components.split('@');
        self.components.is_empty() || named.any(|name| name == component.to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::Component::*;
    use super::*;

    #[test]
    fn a_flag_is_gone_from_the_release_that_removed_it() {
        for (component, flag, gone) in [
            (Kubelet, "network-plugin", 24),
            (Kubelet, "container-runtime", 27),
            (Kubelet, "pod-infra-container-image", 35),
            (Kubelet, "storage-driver-db", 37),
            (KubeProxy, "logtostderr", 26),
            (ApiServer, "basic-auth-file", 19),
            (ApiServer, "insecure-port", 24),
            (Scheduler, "policy-config-file", 23),
            (Scheduler, "lock-object-name", 28),
            (ControllerManager, "pod-eviction-timeout", 27),
            (ControllerManager, "enable-taint-manager", 27),
        ] {
            let table = component.flags();
            let before = table.presence(flag, gone - 1);
            assert!(matches!(before, Presence::Has(_)), "{flag}: {before:?}");
            let when = format!("in Kubernetes 1.{gone}");
            assert_eq!(table.presence(flag, gone), Presence::Gone(when), "{flag}");
        }
    }

    #[test]
    fn every_table_covers_the_newest_release() {
        let [.., newest] = &crate::release::RELEASES;
        assert!(
            FeatureGate::table()
                .of(newest.minor)
                .ne(FeatureGate::table().of(newest.minor - 1))
        );
    }
}
