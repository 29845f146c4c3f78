//! What is known of etcd's own releases.

use std::ops::RangeInclusive;

use super::Version;

/// The minors and patches of etcd 3 that Kubernetes' registry tags as `X.Y.Z-0`. It also has every
/// release as `vX.Y.Z`.
const REVISED: [(u64, RangeInclusive<u64>); 12] = [
    (4, 3..=3),
    (4, 9..=9),
    (4, 13..=13),
    (4, 42..=42),
    (5, 0..=1),
    (5, 3..=17),
    (5, 21..=21),
    (5, 24..=24),
    (5, 26..=32),
    (6, 1..=1),
    (6, 4..=11),
    (7, 0..=0),
];

/// The tag under which Kubernetes' registry has this release.
pub fn published_tag(version: &Version) -> String {
    let is_revised = |(minor, patches): &(u64, RangeInclusive<u64>)| {
        *minor == version.minor && patches.contains(&version.patch)
    };
    if REVISED.iter().any(is_revised) {
        format!("{}-0", version.bare())
    } else {
        format!("v{}", version.bare())
    }
}

/// Whether this is etcd 3.5.0 to 3.5.2, which have a known data corruption bug.
pub fn can_corrupt_data(version: &Version) -> bool {
    matches!(version.triple(), (3, 5, ..3))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::release::RELEASES;
    use nodebake_core::plan::least_etcd_patch_for_upgrade;

    #[test]
    fn each_default_is_published_and_can_be_upgraded_to_the_next() {
        let tags: Vec<&str> = RELEASES.iter().map(|release| release.etcd).collect();
        let version = |tag: &str| tag.trim_end_matches("-0").parse::<Version>().unwrap();
        for pair in tags.windows(2) {
            let older = version(pair[0]);
            let newer = version(pair[1]);
            assert_eq!(published_tag(&newer), pair[1]);
            assert!(!can_corrupt_data(&newer) && older.triple() <= newer.triple());
            if newer.minor > older.minor {
                assert!(
                    older.patch >= least_etcd_patch_for_upgrade(older.minor).unwrap_or(0),
                    "{older}"
                );
            }
        }
    }
}
