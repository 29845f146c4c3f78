//! The minors of Kubernetes that nodebake knows, and the default versions that go with each.

use nodebake_core::version::Version;

/// The default versions for one minor of Kubernetes. They may change in any release of nodebake, as
/// a lock file keeps the versions that it has.
#[derive(Debug, PartialEq, Eq)]
pub struct Release {
    pub minor: u64,
    pub pause: &'static str,
    /// This column and `coredns` are for static nodes. kubeadm asks for the tags in `KUBEADM_TAGS`.
    pub etcd: &'static str,
    pub coredns: &'static str,
    /// The version of `kubescheduler.config.k8s.io`.
    pub scheduler_api: &'static str,
    /// The version is of a series that containerd's project pairs with this minor.
    pub containerd: &'static str,
    pub runc: &'static str,
    /// Before 1.21, crictl was published with no checksum files.
    pub crictl: &'static str,
    pub cni: &'static str,
}

const fn row(minor: u64, columns: [&'static str; 8]) -> Release {
    let [
        pause,
        etcd,
        coredns,
        scheduler_api,
        containerd,
        runc,
        crictl,
        cni,
    ] = columns;
    Release {
        minor,
        pause,
        etcd,
        coredns,
        scheduler_api,
        containerd,
        runc,
        crictl,
        cni,
    }
}

#[rustfmt::skip]
pub static RELEASES: [Release; 21] = [
    row(17, ["3.1",    "3.4.3-0",  "1.6.5",   "v1alpha1", "1.6.39", "1.3.6", "1.21.0", "1.9.1"]),
    row(18, ["3.2",    "3.4.3-0",  "1.6.7",   "v1alpha2", "1.6.39", "1.3.6", "1.21.0", "1.9.1"]),
    row(19, ["3.2",    "3.4.13-0", "1.7.0",   "v1beta1",  "1.6.39", "1.3.6", "1.21.0", "1.9.1"]),
    row(20, ["3.2",    "3.4.13-0", "1.7.0",   "v1beta1",  "1.6.39", "1.3.6", "1.21.0", "1.9.1"]),
    row(21, ["3.4.1",  "3.4.13-0", "v1.8.0",  "v1beta1",  "1.6.39", "1.3.6", "1.21.0", "1.9.1"]),
    row(22, ["3.5",    "3.5.24-0", "v1.8.4",  "v1beta2",  "1.6.39", "1.3.6", "1.22.0", "1.9.1"]),
    row(23, ["3.6",    "3.5.24-0", "v1.8.6",  "v1beta3",  "1.6.39", "1.3.6", "1.23.0", "1.9.1"]),
    row(24, ["3.7",    "3.5.24-0", "v1.8.6",  "v1beta3",  "1.6.39", "1.3.6", "1.24.0", "1.9.1"]),
    row(25, ["3.8",    "3.5.24-0", "v1.9.3",  "v1",       "1.6.39", "1.3.6", "1.25.0", "1.9.1"]),
    row(26, ["3.9",    "3.5.24-0", "v1.9.3",  "v1",       "1.7.34", "1.3.6", "1.26.0", "1.9.1"]),
    row(27, ["3.9",    "3.5.24-0", "v1.10.1", "v1",       "1.7.34", "1.3.6", "1.27.0", "1.9.1"]),
    row(28, ["3.9",    "3.5.24-0", "v1.10.1", "v1",       "1.7.34", "1.3.6", "1.28.0", "1.9.1"]),
    row(29, ["3.9",    "3.5.24-0", "v1.11.1", "v1",       "1.7.34", "1.3.6", "1.29.0", "1.9.1"]),
    row(30, ["3.9",    "3.5.24-0", "v1.11.1", "v1",       "1.7.34", "1.3.6", "1.30.0", "1.9.1"]),
    row(31, ["3.10",   "3.5.24-0", "v1.11.3", "v1",       "1.7.34", "1.3.6", "1.31.0", "1.9.1"]),
    row(32, ["3.10",   "3.5.24-0", "v1.11.3", "v1",       "2.3.4",  "1.4.3", "1.32.0", "1.9.1"]),
    row(33, ["3.10",   "3.5.32-0", "v1.12.0", "v1",       "2.3.4",  "1.4.3", "1.33.0", "1.9.1"]),
    row(34, ["3.10.1", "3.6.5-0",  "v1.12.1", "v1",       "2.3.4",  "1.4.3", "1.34.0", "1.9.1"]),
    row(35, ["3.10.1", "3.6.6-0",  "v1.13.1", "v1",       "2.3.4",  "1.4.3", "1.35.0", "1.9.1"]),
    row(36, ["3.10.2", "3.6.11-0", "v1.14.2", "v1",       "2.3.4",  "1.4.3", "1.36.0", "1.9.1"]),
    row(37, ["3.10.2", "3.7.0-0",  "v1.14.6", "v1",       "2.3.4",  "1.4.3", "1.36.0", "1.9.1"]),
];

/// The tags of etcd and CoreDNS that kubeadm asks for, from this minor and patch until the next row.
#[rustfmt::skip]
const KUBEADM_TAGS: &[(u64, u64, &str, &str)] = &[
    (17, 0, "3.4.3-0", "1.6.5"),
    (18, 0, "3.4.3-0", "1.6.7"),
    (19, 0, "3.4.9-1", "1.7.0"), (19, 1, "3.4.13-0", "1.7.0"),
    (21, 0, "3.4.13-0", "v1.8.0"),
    (22, 0, "3.5.0-0", "v1.8.4"), (22, 17, "3.5.6-0", "v1.8.4"),
    (23, 0, "3.5.1-0", "v1.8.6"), (23, 14, "3.5.5-0", "v1.8.6"), (23, 15, "3.5.6-0", "v1.8.6"),
    (24, 0, "3.5.3-0", "v1.8.6"), (24, 8, "3.5.5-0", "v1.8.6"), (24, 9, "3.5.6-0", "v1.8.6"),
    (25, 0, "3.5.4-0", "v1.9.3"), (25, 4, "3.5.5-0", "v1.9.3"), (25, 5, "3.5.6-0", "v1.9.3"), (25, 15, "3.5.9-0", "v1.9.3"),
    (26, 0, "3.5.6-0", "v1.9.3"), (26, 10, "3.5.9-0", "v1.9.3"), (26, 13, "3.5.10-0", "v1.9.3"),
    (27, 0, "3.5.7-0", "v1.10.1"), (27, 7, "3.5.9-0", "v1.10.1"), (27, 10, "3.5.10-0", "v1.10.1"), (27, 12, "3.5.12-0", "v1.10.1"),
    (28, 0, "3.5.9-0", "v1.10.1"), (28, 6, "3.5.10-0", "v1.10.1"), (28, 8, "3.5.12-0", "v1.10.1"), (28, 14, "3.5.15-0", "v1.10.1"),
    (29, 0, "3.5.10-0", "v1.11.1"), (29, 3, "3.5.12-0", "v1.11.1"), (29, 9, "3.5.15-0", "v1.11.1"), (29, 11, "3.5.16-0", "v1.11.1"),
    (30, 0, "3.5.12-0", "v1.11.1"), (30, 5, "3.5.15-0", "v1.11.3"),
    (31, 0, "3.5.15-0", "v1.11.1"), (31, 1, "3.5.15-0", "v1.11.3"), (31, 14, "3.5.24-0", "v1.11.3"),
    (32, 0, "3.5.16-0", "v1.11.3"), (32, 10, "3.5.24-0", "v1.11.3"),
    (33, 0, "3.5.21-0", "v1.12.0"), (33, 6, "3.5.24-0", "v1.12.0"),
    (34, 0, "3.6.4-0", "v1.12.1"), (34, 2, "3.6.5-0", "v1.12.1"),
    (35, 0, "3.6.6-0", "v1.13.1"),
    (36, 0, "3.6.8-0", "v1.14.2"),
    (37, 0, "3.7.0-0", "v1.14.6"),
];

/// The tags of etcd and CoreDNS that this version of kubeadm asks for.
pub fn kubeadm_tags(version: &Version) -> Option<(&'static str, &'static str)> {
    let row = (KUBEADM_TAGS.iter())
        .rfind(|(minor, patch, _, _)| (*minor, *patch) <= (version.minor, version.patch));
    row.map(|(.., etcd, coredns)| (*etcd, *coredns))
}

/// The oldest tag of etcd that any kubeadm of this minor asks for.
pub(super) fn first_etcd_of_kubeadm(minor: u64) -> Option<&'static str> {
    let row = KUBEADM_TAGS.iter().find(|(since, ..)| *since == minor);
    row.map(|(_, _, etcd, _)| *etcd)
}

impl Release {
    /// The row whose defaults a minor gets. A minor that is newer than the table gets the last row's.
    pub fn for_minor(minor: u64) -> Option<&'static Self> {
        RELEASES.iter().rfind(|release| release.minor <= minor)
    }

    /// Returns the row for `version`. The error gives the cause and the remedy, and the caller adds
    /// the place.
    pub fn of(version: &Version, allow_newer: bool) -> Result<&'static Self, String> {
        let [oldest, .., newest] = &RELEASES;
        let unknown = format!(
            "Kubernetes {version} is not supported: nodebake knows 1.{} to 1.{}",
            oldest.minor, newest.minor
        );
        let is_newer = version.major == 1 && version.minor > newest.minor;
        match RELEASES
            .iter()
            .find(|release| (1, release.minor) == (version.major, version.minor))
        {
            Some(release) => Ok(release),
            None if is_newer && allow_newer => Ok(newest),
            None if is_newer => Err(format!(
                "{unknown}; upgrade nodebake, or set kubernetes.allowNewerVersion to use the rules of 1.{}",
                newest.minor
            )),
            None => Err(format!("{unknown}; choose one of those")),
        }
    }
}
