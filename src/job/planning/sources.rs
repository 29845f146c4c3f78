//! What differs between the commands that plan.

use nodebake_core::facts::BaseFacts;
use nodebake_core::rootfs::ReadFs;

use crate::node::state::State;

/// What planning may draw on. The planned nodes borrow only the base's facts.
#[derive(Clone, Copy)]
pub struct Sources<'facts, 'a> {
    pub base: BaseFacts<'facts>,
    /// The state that holds the credentials, if it is not the stored one.
    pub state: Option<&'a State>,
    pub packages: PackageSource<'a>,
    pub downloads: DownloadSource,
}

/// How the files are found for the packages that a node names.
#[derive(Clone, Copy)]
pub enum PackageSource<'a> {
    /// The packages stay names.
    None,
    /// The base is not available, so the lock file's likeliest set is noted.
    Guessed,
    /// The lock file's set for this base is used, and no repository is asked.
    Locked(BaseFiles<'a>),
    /// They are chosen for this base, and a node that cannot get those it needs is refused.
    Chosen(BaseFiles<'a>),
}

/// How much is found out about the downloads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DownloadSource {
    /// Every download stays unresolved.
    None,
    /// Only the digests that the spec and the lock file give are known.
    Pins,
    /// What is pinned and in the cache is used.
    Cache,
    /// Whatever is not cached is downloaded, and added to the lock file.
    Network,
}

/// An open base.
#[derive(Clone, Copy)]
pub struct BaseFiles<'a> {
    pub fs: &'a dyn ReadFs,
    /// Why no package can be installed in it, and the remedy.
    pub obstacle: Option<&'a str>,
}

impl<'facts> Sources<'facts, '_> {
    /// The spec and its local artifacts alone, which is enough to find their faults before any slow work.
    pub fn local(base: BaseFacts<'facts>) -> Self {
        Self {
            base,
            state: None,
            packages: PackageSource::None,
            downloads: DownloadSource::None,
        }
    }

    /// All that the state, the lock file and the cache can tell, with nothing changed.
    pub fn stored(base: BaseFacts<'facts>) -> Self {
        Self {
            base,
            state: None,
            packages: PackageSource::Guessed,
            downloads: DownloadSource::Cache,
        }
    }
}
