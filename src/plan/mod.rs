//! The Plan: everything that one image gets, as plain data.

mod claims;
mod path;

use std::fmt;
use std::path::PathBuf;

pub use path::ImagePath;

use crate::platform::Os;

#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    pub os: Os,
    /// In the order of the steps. Writers apply removals first, and parents before their children.
    pub entries: Vec<Entry>,
    /// Bytes that first boot will need on top of the files, and where: unpacked container images.
    pub headroom: Vec<(ImagePath, u64)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub step: &'static str,
    pub action: Action,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// A directory that the base already has keeps its owner and mode, and gains the readers.
    Directory {
        path: ImagePath,
        access: Access,
    },
    File {
        path: ImagePath,
        access: Access,
        content: Content,
        secret: bool,
    },
    /// A symbolic link. The target is written as given.
    Link {
        path: ImagePath,
        target: String,
    },
    /// Removes, with all below them, the entries of `dir` whose names match one of the globs.
    Remove {
        dir: ImagePath,
        names: Vec<String>,
    },
    Account(Account),
    /// Changes a file of the base, which keeps its owner and mode. An overlay cannot hold this.
    Edit {
        path: ImagePath,
        edit: Edit,
    },
}

/// On Windows, a mode that lets others read means "a program", and any other means "private".
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Access {
    pub uid: u32,
    pub gid: u32,
    pub mode: u32,
    /// Users, by name or number, whom a POSIX ACL lets read (and search, for a directory).
    pub readers: Vec<String>,
}

impl Access {
    pub const fn root(mode: u32) -> Self {
        Self {
            uid: 0,
            gid: 0,
            mode,
            readers: Vec::new(),
        }
    }
}

#[derive(Clone, PartialEq, Eq)]
pub enum Content {
    Bytes(Vec<u8>),
    Host(HostFile),
}

impl Content {
    pub fn size(&self) -> u64 {
        match self {
            Self::Bytes(bytes) => bytes.len() as u64,
            Self::Host(file) => file.size,
        }
    }
}

/// Shows no bytes, as they may be a key.
impl fmt::Debug for Content {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bytes(bytes) => write!(f, "{} bytes", bytes.len()),
            Self::Host(file) => file.fmt(f),
        }
    }
}

/// A file on the machine that runs nodebake. It is streamed, never loaded whole.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct HostFile {
    pub path: PathBuf,
    pub size: u64,
}

/// A system user, and a group of the same name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Account {
    pub name: String,
    pub uid: u32,
    pub gid: u32,
    pub home: String,
    pub shell: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Edit {
    /// Comments out the swap lines of an fstab. A missing file stays missing.
    DisableSwap,
    /// Keeps these lines, between marker comments, at the end of the file, which is made if missing.
    Block(Vec<String>),
    /// Empties a regular file. A missing file stays missing, and a link is left alone.
    Truncate,
}

impl Action {
    pub fn path(&self) -> Option<&ImagePath> {
        match self {
            Self::Directory { path, .. }
            | Self::File { path, .. }
            | Self::Link { path, .. }
            | Self::Edit { path, .. }
            | Self::Remove { dir: path, .. } => Some(path),
            Self::Account(_) => None,
        }
    }
}

impl Plan {
    pub fn new(os: Os) -> Self {
        Self {
            os,
            entries: Vec::new(),
            headroom: Vec::new(),
        }
    }

    pub fn actions(&self) -> impl Iterator<Item = &Action> {
        self.entries.iter().map(|entry| &entry.action)
    }

    pub fn holds_secrets(&self) -> bool {
        self.actions()
            .any(|action| matches!(action, Action::File { secret: true, .. }))
    }

    pub fn host_files(&self) -> impl Iterator<Item = &HostFile> {
        self.actions().filter_map(|action| match action {
            Action::File {
                content: Content::Host(file),
                ..
            } => Some(file),
            _ => None,
        })
    }
}
