//! Which flags each component takes in each release.
//!
//! `scripts/flag-table.sh` makes the tables in `flags/` from real binaries.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use crate::error::did_you_mean;
use crate::platform::keywords;

keywords! {
    Component {
        Kubelet = "kubelet",
        KubeProxy = "kube-proxy",
        ApiServer = "kube-apiserver",
        Scheduler = "kube-scheduler",
        ControllerManager = "kube-controller-manager",
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum FlagStatus {
    Accepted,
    /// The component would exit. The text says since when, and what to do.
    Refused(String),
    /// Not known to work. The text says why.
    Doubtful(String),
}

/// From release notes: removals in minors of which no binary was probed. `*` ends a prefix.
const REMOVED_BY_NOTES: &[(Option<Component>, u64, &str)] = &[
    (Some(Component::ApiServer), 19, "basic-auth-file"),
    (
        None,
        26,
        "add-dir-header alsologtostderr log-backtrace-at log-dir log-file log-file-max-size logtostderr one-output skip-headers skip-log-headers stderrthreshold",
    ),
    (Some(Component::Kubelet), 27, "container-runtime"),
    (
        Some(Component::ControllerManager),
        27,
        "pod-eviction-timeout enable-taint-manager",
    ),
    (
        Some(Component::Scheduler),
        28,
        "lock-object-name lock-object-namespace",
    ),
    (Some(Component::Kubelet), 35, "pod-infra-container-image"),
    (
        Some(Component::Kubelet),
        37,
        "containerd containerd-namespace machine-id-file boot-id-file storage-driver-*",
    ),
    (
        Some(Component::ControllerManager),
        37,
        "concurrent-service-syncs",
    ),
];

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

/// The probed binaries are Linux ones, which lack these.
const WINDOWS_ONLY: &str = "windows-service windows-priorityclass enable-dsr network-name source-vip forward-healthcheck-vip root-hnsendpoint-name";

fn names(patterns: &str, flag: &str) -> bool {
    patterns
        .split(' ')
        .any(|pattern| match pattern.strip_suffix('*') {
            Some(prefix) => flag.starts_with(prefix),
            None => flag == pattern,
        })
}

#[derive(Default)]
struct Table {
    probed: Vec<u64>,
    /// The first and last probed minor that takes the flag, or `None` if none does.
    flags: BTreeMap<&'static str, Option<(u64, u64)>>,
}

impl Table {
    fn parse(text: &'static str) -> Self {
        let mut table = Self::default();
        for line in text.lines().filter(|line| !line.starts_with('#')) {
            let Some((name, rest)) = line.split_once(' ') else {
                continue;
            };
            let mut minors = rest.split(' ').filter_map(|minor| minor.parse().ok());
            match name {
                "minors" => table.probed = minors.collect(),
                flag => drop(table.flags.insert(flag, minors.next().zip(minors.next()))),
            }
        }
        table
    }
}

impl Component {
    fn table(self) -> &'static Table {
        macro_rules! table {
            ($file:literal) => {{
                static TABLE: LazyLock<Table> = LazyLock::new(|| Table::parse(include_str!($file)));
                &TABLE
            }};
        }
        match self {
            Self::Kubelet => table!("flags/kubelet.txt"),
            Self::KubeProxy => table!("flags/kube-proxy.txt"),
            Self::ApiServer => table!("flags/kube-apiserver.txt"),
            Self::Scheduler => table!("flags/kube-scheduler.txt"),
            Self::ControllerManager => table!("flags/kube-controller-manager.txt"),
        }
    }

    #[cfg(test)]
    pub fn probed_minors(self) -> &'static [u64] {
        &self.table().probed
    }

    /// `flag` is without its dashes.
    pub fn flag_status(self, flag: &str, minor: u64, on_windows: bool) -> FlagStatus {
        let table = self.table();
        let removed = |when: String| {
            let successor = SUCCESSORS
                .iter()
                .find(|(patterns, _)| names(patterns, flag));
            let remedy = successor.map_or("remove it", |(_, remedy)| remedy);
            FlagStatus::Refused(format!(
                "{self} --{flag} was removed {when}, and 1.{minor} would not start; {remedy}"
            ))
        };
        let (first, last) = match table.flags.get(flag) {
            _ if on_windows && names(WINDOWS_ONLY, flag) => return FlagStatus::Accepted,
            Some(Some(range)) => *range,
            Some(None) => return removed("before Kubernetes 1.17".into()),
            None => {
                let nearest = did_you_mean(flag, table.flags.keys().copied());
                return FlagStatus::Doubtful(format!(
                    "nodebake knows no {self} flag --{flag}{nearest}"
                ));
            }
        };
        let noted = REMOVED_BY_NOTES.iter().find(|(component, gone, patterns)| {
            component.is_none_or(|component| component == self)
                && *gone > last
                && names(patterns, flag)
        });
        let next_probed = table.probed.iter().find(|probed| **probed > last);
        let is_probed_before_first = table
            .probed
            .iter()
            .any(|probed| (minor..first).contains(probed));
        match (noted, next_probed) {
            (Some((_, gone, _)), _) if minor >= *gone => removed(format!("in Kubernetes 1.{gone}")),
            (None, Some(gone)) if minor >= *gone && *gone == last + 1 => {
                removed(format!("in Kubernetes 1.{gone}"))
            }
            (None, Some(gone)) if minor >= *gone => {
                removed(format!("after Kubernetes 1.{last}, by 1.{gone}"))
            }
            (None, Some(gone)) if minor > last => FlagStatus::Doubtful(format!(
                "{self} takes --{flag} in 1.{last} but not in 1.{gone}; check that 1.{minor} still does"
            )),
            _ if is_probed_before_first => FlagStatus::Refused(format!(
                "{self} 1.{minor} has no --{flag} yet (1.{first} does), and would not start; remove it"
            )),
            _ => FlagStatus::Accepted,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Component::*;
    use super::*;

    #[test]
    fn a_flag_is_refused_from_the_release_that_removed_it() {
        for (component, flag, gone) in [
            (Kubelet, "network-plugin", 24),
            (Kubelet, "container-runtime", 27),
            (Kubelet, "pod-infra-container-image", 35),
            (Kubelet, "storage-driver-db", 37),
            (KubeProxy, "logtostderr", 26),
            (ApiServer, "basic-auth-file", 19),
            (ApiServer, "insecure-port", 24),
            (Scheduler, "policy-config-file", 23),
            (ControllerManager, "pod-eviction-timeout", 27),
        ] {
            assert_eq!(
                component.flag_status(flag, gone - 1, false),
                FlagStatus::Accepted,
                "{flag}"
            );
            let status = component.flag_status(flag, gone, false);
            let release = format!("removed in Kubernetes 1.{gone}");
            assert!(
                matches!(&status, FlagStatus::Refused(why) if why.contains(&release)),
                "{status:?}"
            );
        }
    }

    #[test]
    fn unknown_flags_are_doubted_and_future_ones_refused() {
        let status = Kubelet.flag_status("max-pod", 34, false);
        assert!(
            matches!(&status, FlagStatus::Doubtful(why) if why.contains("`max-pods`")),
            "{status:?}"
        );
        assert!(matches!(
            Kubelet.flag_status("config-dir", 22, false),
            FlagStatus::Refused(_)
        ));
        assert!(matches!(
            Kubelet.flag_status("allow-privileged", 17, false),
            FlagStatus::Refused(_)
        ));
        assert_eq!(
            Kubelet.flag_status("windows-priorityclass", 34, true),
            FlagStatus::Accepted
        );
    }
}
