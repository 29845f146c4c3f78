//! Applies a Plan to a root filesystem.
//!
//! [`apply`] reads the filesystem through [`ReadFs`], works out the [`Changes`], checks that they
//! fit, and hands them to [`RootFs::write`]. Every refusal comes before the first write, and an
//! engine never has to follow a link or make a decision.

mod accounts;
mod acl;
mod boot;
mod changes;
mod directory;
mod edits;
#[cfg(any(test, feature = "fixtures"))]
pub mod fixture;
pub mod fstab;
mod read;
mod removals;
mod space;
mod stage;
mod sudoers;
#[cfg(test)]
mod tests;

use std::ffi::OsString;
use std::fmt::Display;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;

pub use accounts::{sysusers_file, uid};
pub use acl::Acl;
pub use boot::{BOOT_FILES, boot_files};
pub use changes::{after, changes};
pub use directory::Directory;
pub use space::check_space;
pub use stage::usual_mode;

use crate::plan::{Action, Content, Plan};
use crate::report::Reporter;

/// The reading half of a root filesystem.
///
/// Paths are absolute and *real*: no name in them but the last is a link, and that one is not
/// followed. The methods of `dyn ReadFs`, such as `resolve` and `text`, take any path.
pub trait ReadFs {
    /// What is at `path`, or `None` if there is no such path.
    fn stat(&self, path: &Path) -> Result<Option<Stat>>;

    /// The names in a directory, in any order, without `.` and `..`.
    fn list(&self, dir: &Path) -> Result<Vec<OsString>>;

    fn read_link(&self, path: &Path) -> Result<PathBuf>;

    /// Up to `length` bytes of a regular file, and fewer only at its end.
    fn read_at(&self, path: &Path, offset: u64, length: usize) -> Result<Vec<u8>>;

    /// The access ACL of a file or directory, if it says more than the mode does.
    fn acl(&self, path: &Path) -> Result<Option<Acl>>;

    /// Streams a regular file of any size.
    fn copy_out(&self, path: &Path, out: &mut dyn Write) -> Result<()> {
        const PIECE: usize = 1 << 20;
        let mut offset = 0;
        loop {
            let piece = self.read_at(path, offset, PIECE)?;
            out.write_all(&piece)?;
            if piece.len() < PIECE {
                return Ok(());
            }
            offset += PIECE as u64;
        }
    }
}

pub trait RootFs: ReadFs {
    /// Each filesystem of the tree, with its free space. An empty list turns the check off.
    fn space(&self) -> Result<Vec<Space>>;

    fn write(&mut self, changes: &Changes, report: &dyn Reporter) -> Result<()>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Directory,
    File,
    Link,
    /// A device, socket or pipe.
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stat {
    pub kind: Kind,
    pub uid: u32,
    pub gid: u32,
    /// The permission bits, with setuid, setgid and sticky.
    pub mode: u32,
    pub size: u64,
}

impl Stat {
    /// Makes a `Stat` from the fields of a `struct stat`, whose mode holds the kind too.
    pub fn new(mode: u32, uid: u32, gid: u32, size: u64) -> Self {
        let kind = match mode & 0o170_000 {
            0o040_000 => Kind::Directory,
            0o100_000 => Kind::File,
            0o120_000 => Kind::Link,
            _ => Kind::Other,
        };
        Self {
            kind,
            uid,
            gid,
            mode: mode & 0o7777,
            size,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Space {
    pub mount_point: PathBuf,
    pub block_size: u64,
    /// What root can still write.
    pub free_bytes: u64,
    /// The free inodes, or `None` where the filesystem has no fixed number.
    pub free_inodes: Option<u64>,
}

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

/// One way in which an image is not as it should be.
#[derive(Debug, PartialEq, Eq, serde::Serialize)]
pub struct Finding {
    pub subject: String,
    pub problem: String,
    /// A unified diff from what a file should hold to what it does hold.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub difference: Vec<String>,
}

impl Finding {
    pub fn new(subject: impl Display, problem: impl Display) -> Self {
        Self {
            subject: subject.to_string(),
            problem: problem.to_string(),
            difference: Vec::new(),
        }
    }
}

/// Applies `actions`, which are all or some of those of `plan`, and returns what that changed.
/// Packages and scripts are left to the caller.
pub fn apply(
    fs: &mut dyn RootFs,
    plan: &Plan,
    actions: &[&Action],
    report: &dyn Reporter,
) -> Result<Changes> {
    let changes = changes(fs, plan, actions)?;
    check_space(fs, &changes, &plan.headroom)?;
    report.cancellation().check()?;
    fs.write(&changes, report)?;
    Ok(changes)
}
