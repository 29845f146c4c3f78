//! What a running node cannot change, and the versions from which it cannot be updated.
//!
//! The state, `diff`, `update` and the node's own script all check a change against this one value.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::platform::keywords;
use crate::version::Version;

/// What a running node cannot change. The state and an image's record both hold this, so a new
/// field needs a default.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Invariants {
    pub kubernetes: Version,
    /// The version of etcd, or `None` on a node that runs no etcd.
    pub etcd: Option<Version>,
    /// The values that cannot change, by their keys in the spec. A value is `None` if it depends on
    /// a base that was not opened. A key that a node lacks may be added, as a data disk may.
    #[serde(default)]
    pub fixed: BTreeMap<String, Option<String>>,
}

keywords! {
    /// A program whose running version is checked before an update.
    RunningProgram { Kubelet = "kubelet", ApiServer = "api-server", Etcd = "etcd" }
}

/// The versions of a running program that rule an update out.
pub struct Barrier {
    pub running: RunningProgram,
    /// The versions, as [`version_number`] gives them.
    pub versions: Range<u64>,
    /// The text completes "It runs version X, and …".
    pub cause: String,
    pub remedy: String,
}

/// A fixed value that would change.
pub struct Breach<'a> {
    pub key: &'a str,
    pub was: &'a str,
}

/// [`version_number`] multiplies the minor by this, which leaves room for the patch.
const PATCHES: u64 = 1000;
const OLDEST_KUBERNETES: u64 = 16;
const LAST_MINOR: u64 = 999;

/// Packs the minor and patch into one number, which a shell can compare. The major version never changes.
pub fn version_number(version: &Version) -> u64 {
    (version.minor.saturating_mul(PATCHES)).saturating_add(version.patch.min(PATCHES - 1))
}

fn minors(range: Range<u64>) -> Range<u64> {
    range.start.min(LAST_MINOR) * PATCHES..range.end.min(LAST_MINOR) * PATCHES
}

impl Invariants {
    pub const NODE_NAME: &str = "name";
    pub const ROLES: &str = "roles";
    pub const CONTROL_PLANE: &str = "control-plane";
    /// The keys of [`Self::fixed`] that all the nodes of a cluster share.
    pub const OF_CLUSTER: [&str; 4] = [
        "cluster.name",
        "cluster.serviceSubnet",
        "cluster.podSubnet",
        "cluster.dnsDomain",
    ];
    /// The keys that not even `--force` may change, as that would lose data or mix up two nodes.
    pub const NEVER_FORCED: [&str; 5] = [
        Self::NODE_NAME,
        Self::ROLES,
        "cluster.etcd.external",
        "dataDisk",
        "paths.config",
    ];

    /// The fixed values of a node that runs with `self`, and that `wanted` would change.
    pub fn breaches<'a>(&'a self, wanted: &Self) -> Vec<Breach<'a>> {
        let breach = |(key, was): (&'a String, &'a Option<String>)| {
            let was = was.as_deref()?;
            let stays = match wanted.fixed.get(key) {
                Some(Some(value)) => value == was,
                Some(None) => true,
                None => false,
            };
            (!stays).then_some(Breach { key, was })
        };
        self.fixed.iter().filter_map(breach).collect()
    }

    /// Returns the first barrier that forbids an update to these invariants while a program runs at `version`.
    pub fn barrier(&self, running: RunningProgram, version: &Version) -> Option<Barrier> {
        let number = version_number(version);
        let mut barriers = self.barriers().into_iter();
        barriers.find(|barrier| barrier.running == running && barrier.versions.contains(&number))
    }

    /// Every barrier between a running node and these invariants.
    pub fn barriers(&self) -> Vec<Barrier> {
        let wanted = self.kubernetes.minor.min(LAST_MINOR);
        let mut barriers = vec![Barrier {
            running: RunningProgram::Kubelet,
            versions: minors(wanted + 1..LAST_MINOR),
            cause: format!("Kubernetes cannot go back to 1.{wanted}"),
            remedy:
                "stay with that minor, or restore a snapshot from before the upgrade on new images"
                    .into(),
        }];
        let roles = self.fixed.get(Self::ROLES).and_then(Option::as_deref);
        if roles == Some(Self::CONTROL_PLANE) {
            barriers.extend(self.skipped_minors(RunningProgram::Kubelet));
            barriers.extend(self.skipped_minors(RunningProgram::ApiServer));
        } else {
            // A worker may skip minors to catch up with the control plane, but may not be newer than it.
            barriers.push(Barrier {
                running: RunningProgram::ApiServer,
                versions: minors(0..wanted),
                cause: format!("is too old for this node's 1.{wanted}"),
                remedy: "update the control-plane nodes first".into(),
            });
        }
        barriers.extend(self.etcd.iter().flat_map(etcd_barriers));
        barriers
    }

    /// A barrier for each minor from which the control plane cannot reach this one in one update.
    pub fn skipped_minors(&self, running: RunningProgram) -> impl Iterator<Item = Barrier> {
        let wanted = self.kubernetes.minor.min(LAST_MINOR);
        (OLDEST_KUBERNETES..wanted.saturating_sub(1)).map(move |minor| Barrier {
            running,
            versions: minors(minor..minor + 1),
            cause: format!("may skip no minor on its way to 1.{wanted}"),
            remedy: format!("update every control-plane node to 1.{} first", minor + 1),
        })
    }
}

fn etcd_barriers(wanted: &Version) -> Vec<Barrier> {
    let minor = wanted.minor.min(LAST_MINOR);
    let barrier = |versions, first_step: String| Barrier {
        running: RunningProgram::Etcd,
        versions,
        cause: format!("cannot go directly from that version to {}", wanted.bare()),
        remedy: format!("{first_step}, by setting cluster.etcd.version"),
    };
    let stay_with = |newer| barrier(minors(newer..newer + 1), format!("stay with 3.{newer}"));
    let next = minor + 1;
    let far_ahead = barrier(minors(next + 1..LAST_MINOR), "stay with that minor".into());
    let mut barriers = vec![stay_with(next), far_ahead];
    for older in 0..minor.saturating_sub(1) {
        let first_step = format!("update to 3.{} first", older + 1);
        barriers.push(barrier(minors(older..older + 1), first_step));
    }
    let previous = minor.saturating_sub(1);
    if let Some(least) = least_etcd_patch_for_upgrade(previous) {
        let too_early = previous * PATCHES..previous * PATCHES + least;
        let first_step = format!("update to 3.{previous}.{least} or a later 3.{previous} first");
        barriers.push(barrier(too_early, first_step));
    }
    barriers
}

/// For a minor of etcd 3, the least patch from which etcd supports an upgrade to the next minor.
pub fn least_etcd_patch_for_upgrade(minor: u64) -> Option<u64> {
    match minor {
        5 => Some(32),
        6 => Some(11),
        _ => None,
    }
}
