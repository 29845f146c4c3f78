//! The versions that a lock file keeps, so that a new release of nodebake does not move them.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::release::{Dependency, Release};

/// What the lock file and the bundle settle before any node is planned.
#[derive(Default)]
pub struct Locked {
    pub versions: LockedVersions,
    /// The full names of the images that are pinned.
    pub images: BTreeSet<String>,
}

/// The locked versions, which replace nodebake's defaults. A version in the spec overrides them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LockedVersions {
    /// The versions for each minor of Kubernetes, as the nodes that share a lock file may run
    /// several.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    kubernetes: BTreeMap<Minor, BTreeMap<Dependency, VersionText>>,
    /// The version of each network plugin's chart, by the plugin's name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    charts: BTreeMap<String, VersionText>,
}

/// A minor of Kubernetes, written as `1.34`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
struct Minor(u64);

/// A version or a tag. It is checked when it is read, as it goes into URLs and the node's files.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String")]
struct VersionText(String);

impl LockedVersions {
    pub fn is_empty(&self) -> bool {
        self.kubernetes.is_empty() && self.charts.is_empty()
    }

    /// The version for a node of this minor, whose row of defaults is `release`.
    pub fn version(&self, dependency: Dependency, minor: u64, release: &Release) -> &str {
        (self.recorded(dependency, minor))
            .or_else(|| self.of_nearest_minor(dependency, minor, release))
            .unwrap_or(dependency.default_in(release))
    }

    pub fn recorded(&self, dependency: Dependency, minor: u64) -> Option<&str> {
        let version = self.kubernetes.get(&Minor(minor))?.get(&dependency)?;
        Some(&version.0)
    }

    /// Returns the version locked for the nearest minor, if both minors have the same default. An
    /// upgrade of Kubernetes thus changes only the dependencies whose default changes.
    fn of_nearest_minor(
        &self,
        dependency: Dependency,
        minor: u64,
        release: &Release,
    ) -> Option<&str> {
        let earlier = self.kubernetes.range(..Minor(minor)).rev();
        let later = self.kubernetes.range(Minor(minor)..);
        let (nearest, VersionText(version)) = earlier
            .chain(later)
            .find_map(|(other, versions)| Some((other, versions.get(&dependency)?)))?;
        let has_same_default =
            dependency.default_in(Release::for_minor(nearest.0)?) == dependency.default_in(release);
        (has_same_default && dependency.suits(release, version)).then_some(version.as_str())
    }

    /// Every locked version, with a name for it in messages.
    pub fn all(&self) -> Vec<(String, &str)> {
        let mut all = Vec::new();
        for (Minor(minor), versions) in &self.kubernetes {
            for (dependency, VersionText(version)) in versions {
                let name = format!("{dependency:?}").to_lowercase();
                all.push((format!("{name} for Kubernetes 1.{minor}"), version.as_str()));
            }
        }
        for (plugin, VersionText(version)) in &self.charts {
            all.push((format!("the chart of {plugin}"), version.as_str()));
        }
        all
    }

    pub fn chart(&self, plugin: &str) -> Option<&str> {
        self.charts.get(plugin).map(|version| version.0.as_str())
    }

    pub fn record(&mut self, dependency: Dependency, minor: u64, version: &str) {
        let versions = self.kubernetes.entry(Minor(minor)).or_default();
        versions.insert(dependency, VersionText(version.to_owned()));
    }

    pub fn record_chart(&mut self, plugin: &str, version: &str) {
        (self.charts).insert(plugin.to_owned(), VersionText(version.to_owned()));
    }

    /// Where both have a version, that of `other` is kept.
    pub fn extend(&mut self, other: Self) {
        for (minor, versions) in other.kubernetes {
            self.kubernetes.entry(minor).or_default().extend(versions);
        }
        self.charts.extend(other.charts);
    }
}

/// Whether `text` is fit to be recorded as a version.
pub fn is_version(text: &str) -> bool {
    let is_allowed = |letter: char| letter.is_ascii_alphanumeric() || "._-+".contains(letter);
    let numbers = text.strip_prefix('v').unwrap_or(text);
    numbers.starts_with(|first: char| first.is_ascii_digit()) && text.chars().all(is_allowed)
}

impl TryFrom<String> for VersionText {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if is_version(&text) {
            Ok(Self(text))
        } else {
            Err(format!("{text:?} is not a version"))
        }
    }
}

impl TryFrom<String> for Minor {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let minor = text.strip_prefix("1.").and_then(|minor| minor.parse().ok());
        let fault = || format!("{text:?} is not a Kubernetes minor version, such as \"1.34\"");
        minor.map(Self).ok_or_else(fault)
    }
}

impl From<Minor> for String {
    fn from(Minor(minor): Minor) -> Self {
        format!("1.{minor}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn version(locked: &LockedVersions, dependency: Dependency, minor: u64) -> &str {
        locked.version(dependency, minor, Release::for_minor(minor).unwrap())
    }

    #[test]
    fn a_recorded_version_holds_whatever_the_default_is() {
        let mut locked = LockedVersions::default();
        locked.record(Dependency::Pause, 34, "3.99");
        assert_eq!(version(&locked, Dependency::Pause, 34), "3.99");
    }

    #[test]
    fn a_new_minor_keeps_a_version_only_if_it_suits() {
        let mut locked = LockedVersions::default();
        locked.record(Dependency::Containerd, 34, "2.1.5");
        assert_eq!(version(&locked, Dependency::Containerd, 35), "2.1.5");
        for minor in [31, 36] {
            let default = Release::for_minor(minor).unwrap().containerd;
            assert_eq!(version(&locked, Dependency::Containerd, minor), default);
        }
    }
}
