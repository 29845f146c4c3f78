//! Which releases of containerd work with which Kubernetes.

use nodebake_core::version::Version;

struct Pairing {
    /// The row holds from this minor of Kubernetes until the next row.
    since: u64,
    /// The oldest release of each supported series. Every series after the last is supported too.
    oldest: &'static [(u64, u64, u64)],
}

/// The oldest containerd for each minor. Upstream lists later patches for some minors in between,
/// but those only add features, and the distributions' older builds run these minors.
const PAIRINGS: [Pairing; 3] = [
    Pairing {
        since: 26,
        oldest: &[(1, 6, 0)],
    },
    Pairing {
        since: 35,
        oldest: &[(1, 7, 28), (2, 1, 5)],
    },
    Pairing {
        since: 36,
        oldest: &[(2, 2, 0)],
    },
];

/// If this containerd is too old for the minor of Kubernetes, the next release that is not.
pub fn wanted_instead(containerd: &Version, kubernetes_minor: u64) -> Option<String> {
    let pairing = PAIRINGS
        .iter()
        .rfind(|pairing| pairing.since <= kubernetes_minor)?;
    let own = containerd.triple();
    let (own_major, own_minor, _) = own;
    let mut later_series = pairing.oldest.iter();
    let &(major, minor, patch) =
        later_series.find(|(major, minor, _)| (*major, *minor) >= (own_major, own_minor))?;
    (own < (major, minor, patch)).then(|| format!("{major}.{minor}.{patch}"))
}
