//! What a test needs of the machine that it runs on.

use std::env;

use super::{lab, rehearsal};

/// A test lists these in `#[test(needs = [...])]`, and a fixture exports its own as a constant.
#[derive(Clone, Copy)]
pub enum Need {
    Root,
    /// A program on `PATH`.
    Tool(&'static str),
    /// A path in the lab's cache, such as `base` or `kubernetes/1.34`.
    Lab(&'static str),
    /// The lab's Kubernetes binaries of each of these minors.
    Minors(&'static [u32]),
    /// Several needs under one name.
    All(&'static [Need]),
    /// A rehearsal does without these needs, because it stops before they matter.
    FullRun(&'static [Need]),
}

impl Need {
    /// The reason why this machine does not meet the need, if it does not.
    pub fn missing(self) -> Option<String> {
        match self {
            Self::Root => {
                let is_root = rustix::process::geteuid().is_root();
                (!is_root).then(|| "this test needs root".to_owned())
            }
            Self::Tool(name) => {
                let path = env::var_os("PATH").unwrap_or_default();
                let is_found = env::split_paths(&path).any(|folder| folder.join(name).is_file());
                (!is_found).then(|| format!("{name} is not on PATH; run tests/lab/setup.sh"))
            }
            Self::Lab(entry) => missing_from_lab(entry),
            Self::Minors(minors) => minors
                .iter()
                .find_map(|minor| missing_from_lab(&format!("kubernetes/1.{minor}"))),
            Self::FullRun(_) if rehearsal::is_on() => None,
            Self::All(needs) | Self::FullRun(needs) => needs.iter().find_map(|need| need.missing()),
        }
    }

    /// The paths that this need names with [`Need::Lab`].
    pub fn lab_entries(self) -> Vec<&'static str> {
        match self {
            Self::Root | Self::Tool(_) | Self::Minors(_) => Vec::new(),
            Self::Lab(entry) => vec![entry],
            Self::All(needs) | Self::FullRun(needs) => {
                needs.iter().flat_map(|need| need.lab_entries()).collect()
            }
        }
    }
}

fn missing_from_lab(entry: &str) -> Option<String> {
    let path = lab::path(entry);
    (!path.exists()).then(|| format!("no {}; run tests/lab/setup.sh", path.display()))
}
