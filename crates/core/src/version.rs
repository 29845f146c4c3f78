//! Three-part versions, and ranges of Kubernetes minors.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use anyhow::Result;
use regex::bytes::Regex;

/// A semantic version. Its suffix (`-rc.1`, `-eks-x`, `+build`) is kept for names, and ignored by `triple` and
/// [`Span`].
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
#[display("v{bare}")]
pub struct Version {
    pub major: u64,
    pub minor: u64,
    pub patch: u64,
    bare: String,
}

impl Version {
    pub fn triple(&self) -> (u64, u64, u64) {
        (self.major, self.minor, self.patch)
    }

    /// Returns the upstream version within a package version such as `1:1.7.24~ds1-6` or `2.31-13`.
    pub fn in_package(version: &str) -> Option<Self> {
        let version = version.split_once(':').map_or(version, |(_, rest)| rest);
        let numbers = version
            .split(|c: char| !c.is_ascii_digit() && c != '.')
            .next()?;
        let mut parts = numbers.split('.').map(str::parse::<u64>);
        let major = parts.next()?.ok()?;
        let minor = parts.next()?.ok()?;
        let patch = parts.next().and_then(Result::ok).unwrap_or(0);
        format!("{major}.{minor}.{patch}").parse().ok()
    }

    /// The version without its leading `v`.
    pub fn bare(&self) -> &str {
        &self.bare
    }

    /// The version as an image tag. Tags cannot hold `+`, and Kubernetes writes `_` in its place.
    pub fn image_tag(&self) -> String {
        self.to_string().replace('+', "_")
    }
}

impl FromStr for Version {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bare = text.strip_prefix(['v', 'V']).unwrap_or(text);
        let parsed: semver::Version = bare.parse().map_err(|_| {
            format!("{text:?} is not a version; write all three parts, as in v1.34.3")
        })?;
        Ok(Self {
            major: parsed.major,
            minor: parsed.minor,
            patch: parsed.patch,
            bare: bare.to_owned(),
        })
    }
}

/// Finds the version in a Kubernetes program, whose linker stores it twice, each time between NUL bytes. `read` takes
/// an offset and a maximum length, and returns the program's bytes there.
pub fn version_in_program(
    size: u64,
    read: impl Fn(u64, usize) -> Result<Vec<u8>>,
) -> Result<Option<Version>> {
    const PIECE: usize = 2 << 20;
    /// The overlap is longer than any version, so that none is lost between two pieces.
    const OVERLAP: usize = 128;
    let pattern = Regex::new(r"(?-u)\x00(v1\.[0-9]+\.[0-9]+[-+.0-9A-Za-z]{0,100})")?;
    let mut counts = BTreeMap::<String, usize>::new();
    for offset in (0..size).step_by(PIECE) {
        let piece = read(offset, PIECE + OVERLAP)?;
        for found in pattern
            .captures_iter(&piece)
            .filter_map(|groups| groups.get(1))
        {
            if found.start() <= PIECE && piece.get(found.end()) == Some(&0) {
                *counts
                    .entry(String::from_utf8_lossy(found.as_bytes()).into_owned())
                    .or_default() += 1;
            }
        }
    }
    let commonest = counts.into_iter().max_by_key(|(_, count)| *count);
    Ok(commonest.and_then(|(text, _)| text.parse().ok()))
}

/// The releases from 1.`from`.0 up to, but not including, 1.`before`.0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    from: Option<u64>,
    before: Option<u64>,
}

impl Span {
    pub const ALL: Self = Self::new(None, None);

    const fn new(from: Option<u64>, before: Option<u64>) -> Self {
        Self { from, before }
    }

    pub const fn since(minor: u64) -> Self {
        Self::new(Some(minor), None)
    }

    pub const fn before(minor: u64) -> Self {
        Self::new(None, Some(minor))
    }

    pub const fn between(from: u64, before: u64) -> Self {
        Self::new(Some(from), Some(before))
    }

    /// The releases before this span starts.
    pub const fn until(self) -> Self {
        Self::new(None, self.from)
    }

    /// The releases after this span ends.
    pub const fn after(self) -> Self {
        Self::new(self.before, None)
    }

    pub fn contains(self, version: &Version) -> bool {
        let has_reached = |minor| version.triple() >= (1, minor, 0);
        self.from.is_none_or(has_reached) && !self.before.is_some_and(has_reached)
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.from, self.before) {
            (None, None) => f.write_str("any version"),
            (Some(from), None) => write!(f, ">=1.{from}.0"),
            (None, Some(before)) => write!(f, "<1.{before}.0"),
            (Some(from), Some(before)) => write!(f, ">=1.{from}.0 <1.{before}.0"),
        }
    }
}

crate::values::written_as_text!(Version);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exactly_one_of_two_opposite_gates_fires_whatever_the_suffix() {
        for (text, is_new) in [
            ("v1.35.0-rc.1", true),
            ("v1.35.0-eks-abc", true),
            ("1.35.0+vmware.1", true),
            ("v1.34.99", false),
        ] {
            let version = text.parse().unwrap();
            assert_eq!(Span::since(35).contains(&version), is_new, "{text}");
            assert_eq!(Span::before(35).contains(&version), !is_new, "{text}");
        }
    }

    #[test]
    fn a_version_has_three_parts() {
        for text in ["1.34", "v1", "latest", "", "1.34.3.1", "1.34.x"] {
            assert!(text.parse::<Version>().is_err(), "{text}");
        }
    }
}
