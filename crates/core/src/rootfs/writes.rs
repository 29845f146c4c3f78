//! What an engine is told to write, as plain data.

use std::path::PathBuf;

use super::Acl;
use crate::plan::Content;

/// What to do to a filesystem, in the order of the fields. All paths are real.
#[derive(Debug, Default)]
pub struct Changes {
    /// The paths to remove. Each exists, and is removed with everything below it. Links are not
    /// followed.
    pub removals: Vec<PathBuf>,
    /// The paths to create. None exists once the removals are done, and each comes after its
    /// parent.
    pub creations: Vec<Creation>,
    /// Regular files that get new bytes and keep their inode, with its owner, mode and attributes.
    pub rewrites: Vec<(PathBuf, Vec<u8>)>,
    /// Setting an ACL also sets the permission bits to [`Acl::mode`].
    pub acls: Vec<(PathBuf, Acl)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Creation {
    pub path: PathBuf,
    pub uid: u32,
    pub gid: u32,
    pub mode: u32,
    pub body: Body,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Body {
    Directory,
    File(Content),
    Link(PathBuf),
}

impl Body {
    pub fn size(&self) -> u64 {
        match self {
            Self::File(content) => content.size(),
            Self::Directory | Self::Link(_) => 0,
        }
    }
}
