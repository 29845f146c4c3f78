//! The programs and images beside Kubernetes whose versions nodebake chooses.

use nodebake_core::version::Version;
use serde::{Deserialize, Serialize};

use super::containerd;
use super::minors::{RELEASES, Release, first_etcd_of_kubeadm};

pub const NGINX_REPOSITORY: &str = "docker.io/library/nginx";
/// Every minor gets this tag.
pub const NGINX_TAG: &str = "1.30.1-alpine";

/// A program or image whose version nodebake chooses. Lock files hold these names, so none may
/// change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Dependency {
    Containerd,
    Runc,
    Crictl,
    Cni,
    Pause,
    Etcd,
    Coredns,
    Nginx,
}

impl Dependency {
    pub const PROGRAMS: [Self; 4] = [Self::Containerd, Self::Runc, Self::Crictl, Self::Cni];
    pub const IMAGES: [Self; 4] = [Self::Pause, Self::Etcd, Self::Coredns, Self::Nginx];

    /// A program's version without the leading `v`, or an image's tag.
    pub fn default_in(self, release: &Release) -> &'static str {
        match self {
            Self::Containerd => release.containerd,
            Self::Runc => release.runc,
            Self::Crictl => release.crictl,
            Self::Cni => release.cni,
            Self::Pause => release.pause,
            Self::Etcd => release.etcd,
            Self::Coredns => release.coredns,
            Self::Nginx => NGINX_TAG,
        }
    }

    /// Tells which of some versions is meant for `release`, where nothing records that.
    ///
    /// The default comes first. Otherwise it is the oldest that suits, as newer ones came with later
    /// minors. The default of another minor is taken to be there for that minor.
    pub fn pick<'v>(self, release: &Release, versions: &[&'v str]) -> Option<&'v str> {
        let versions = versions.iter().copied();
        let default = self.default_in(release);
        let is_a_default =
            |version: &str| (RELEASES.iter()).any(|other| self.default_in(other) == version);
        let suitable = versions
            .clone()
            .filter(|version| !is_a_default(version) && self.suits(release, version));
        let oldest = suitable.min_by_key(|version| numbers(version).map(|found| found.triple()));
        versions
            .clone()
            .find(|version| *version == default)
            .or(oldest)
    }

    /// Whether `version` can stand in for the default of `release`.
    pub fn suits(self, release: &Release, version: &str) -> bool {
        let default = self.default_in(release);
        if variant(version) != variant(default) {
            return false;
        }
        let Some((version, default)) = numbers(version).zip(numbers(default)) else {
            return false;
        };
        let is_no_newer = version.major == default.major && version.triple() <= default.triple();
        let is_of_series = is_no_newer && version.minor == default.minor;
        match self {
            // Each series before 2.0 goes with other minors of Kubernetes.
            Self::Containerd if version.major < 2 => is_of_series,
            Self::Containerd => {
                is_no_newer && containerd::wanted_instead(&version, release.minor).is_none()
            }
            // crictl's minors follow those of Kubernetes.
            Self::Crictl => is_of_series || version.minor == release.minor,
            Self::Etcd => {
                let oldest = first_etcd_of_kubeadm(release.minor).and_then(numbers);
                is_of_series && oldest.is_none_or(|oldest| oldest.triple() <= version.triple())
            }
            Self::Runc | Self::Cni | Self::Pause | Self::Coredns | Self::Nginx => is_no_newer,
        }
    }
}

impl Release {
    /// Whether any tag of etcd but the default suits this release.
    pub fn has_choice_of_etcd(&self) -> bool {
        first_etcd_of_kubeadm(self.minor) != Some(self.etcd)
    }
}

/// Reads tags such as `3.10`, `v1.12.1` and `3.6.5-0`, which are not all semantic versions.
fn numbers(version: &str) -> Option<Version> {
    Version::in_package(version.trim_start_matches('v'))
}

/// What follows the numbers, such as `alpine` or `rc.1`.
fn variant(version: &str) -> Option<&str> {
    version.split_once('-').map(|(_, variant)| variant)
}
