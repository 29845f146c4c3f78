//! What varies by Kubernetes release. A new minor is a new row of `RELEASES`.

mod flags;
pub mod rules;
mod version;

pub use flags::{Component, FlagStatus};
pub use version::{Span, Version};

/// etcd 3.6 may bring back removed members, and fail to start, after any earlier 3.5.
pub const ETCD_PATCH_BEFORE_3_6: u64 = 26;

/// The image tags are those of `kubeadm config images list`.
#[derive(Debug, PartialEq, Eq)]
pub struct Release {
    pub minor: u64,
    pub pause: &'static str,
    pub etcd: &'static str,
    pub coredns: &'static str,
    /// The version of `kubescheduler.config.k8s.io`.
    pub scheduler_api: &'static str,
    /// A release that containerd's project pairs with this minor.
    pub containerd: &'static str,
    pub runc: &'static str,
}

const fn row(minor: u64, columns: [&'static str; 6]) -> Release {
    let [pause, etcd, coredns, scheduler_api, containerd, runc] = columns;
    Release {
        minor,
        pause,
        etcd,
        coredns,
        scheduler_api,
        containerd,
        runc,
    }
}

#[rustfmt::skip]
pub static RELEASES: [Release; 21] = [
    row(17, ["3.1",    "3.4.3-0",  "1.6.5",   "v1alpha1", "1.6.38", "1.3.3"]),
    row(18, ["3.2",    "3.4.3-0",  "1.6.7",   "v1alpha2", "1.6.38", "1.3.3"]),
    row(19, ["3.2",    "3.4.13-0", "1.7.0",   "v1beta1",  "1.6.38", "1.3.3"]),
    row(20, ["3.2",    "3.4.13-0", "1.7.0",   "v1beta1",  "1.6.38", "1.3.3"]),
    row(21, ["3.4.1",  "3.4.13-0", "v1.8.0",  "v1beta1",  "1.6.38", "1.3.3"]),
    row(22, ["3.5",    "3.5.0-0",  "v1.8.4",  "v1beta2",  "1.6.38", "1.3.3"]),
    row(23, ["3.6",    "3.5.1-0",  "v1.8.6",  "v1beta3",  "1.6.38", "1.3.3"]),
    row(24, ["3.7",    "3.5.3-0",  "v1.8.6",  "v1beta3",  "1.6.38", "1.3.3"]),
    row(25, ["3.8",    "3.5.4-0",  "v1.9.3",  "v1",       "1.6.38", "1.3.3"]),
    row(26, ["3.9",    "3.5.6-0",  "v1.9.3",  "v1",       "1.7.29", "1.3.3"]),
    row(27, ["3.9",    "3.5.7-0",  "v1.10.1", "v1",       "1.7.29", "1.3.3"]),
    row(28, ["3.9",    "3.5.9-0",  "v1.10.1", "v1",       "1.7.29", "1.3.3"]),
    row(29, ["3.9",    "3.5.12-0", "v1.11.1", "v1",       "1.7.29", "1.3.3"]),
    row(30, ["3.9",    "3.5.12-0", "v1.11.1", "v1",       "1.7.29", "1.3.3"]),
    row(31, ["3.10",   "3.5.15-0", "v1.11.3", "v1",       "1.7.29", "1.3.3"]),
    row(32, ["3.10",   "3.5.16-0", "v1.11.3", "v1",       "2.1.5",  "1.3.3"]),
    row(33, ["3.10",   "3.5.21-0", "v1.12.0", "v1",       "2.1.5",  "1.3.3"]),
    row(34, ["3.10.1", "3.6.5-0",  "v1.12.1", "v1",       "2.1.5",  "1.3.3"]),
    row(35, ["3.10.1", "3.6.6-0",  "v1.13.1", "v1",       "2.1.5",  "1.3.3"]),
    row(36, ["3.10.2", "3.6.8-0",  "v1.14.2", "v1",       "2.3.2",  "1.4.3"]),
    row(37, ["3.10.2", "3.7.0-0",  "v1.14.6", "v1",       "2.3.2",  "1.4.3"]),
];

impl Release {
    /// The error is the cause and remedy, for the caller to put a place before.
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
