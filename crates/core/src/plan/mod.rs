//! The Plan: everything that one image gets, as plain data.

mod claims;
mod content;
mod coverage;
mod describe;
mod images;
mod invariants;
mod on_change;
mod outline;
mod packages;
mod readers;
mod setting;
mod subject;
pub mod windows;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use globset::{GlobBuilder, GlobSetBuilder};

pub use claims::Claim;
pub use content::{Content, Digests, HostFile};
pub use coverage::Coverage;
pub use describe::Description;
pub use images::{HeldImage, ImageArchive, Preload};
pub use invariants::{Barrier, Invariants, Running, least_etcd_patch_for_upgrade, version_number};
pub use on_change::{Effect, OnChange};
pub use outline::{Draft, Outline, Reference, Syntax, UnknownPart, Unresolved};
pub use packages::{
    LOCKED_PACKAGES, MissingRequirement, PackageFile, PackageRequest, PackageSet, Packages, Remedy,
};
pub use readers::Readers;
pub use setting::{Lines, Setting};
pub use subject::{PodNetwork, Subject};

use crate::platform::{Os, keywords};
use crate::secrets::Secrecy;
pub use crate::values::ImagePath;

/// The steps whose cleaning keeps an image from being one particular machine.
pub const IDENTITY_STEPS: [&str; 2] = ["machine-id", "own-identity"];

#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    pub os: Os,
    /// The entries are in the order of the steps. Writers apply them in the order of their
    /// [`Phase`].
    pub entries: Vec<Entry>,
    /// Bytes that first boot will need on top of the files, and where: unpacked container images.
    pub headroom: Vec<(ImagePath, u64)>,
    /// What each file of the kind [`FileKind::ImageArchive`] holds.
    pub archives: BTreeMap<ImagePath, Vec<HeldImage>>,
    pub pods: Vec<StaticPod>,
    /// What each package that was chosen by name is, by its path in the cache.
    pub packages: BTreeMap<PathBuf, PackageFile>,
    /// The programs that read each path. Each entry's [`OnChange`] includes what they need. An
    /// update also looks up the kubelet's own files here.
    pub readers: Readers,
    /// The release of each of Kubernetes' own programs that the spec supplies, where the program tells it.
    pub releases: BTreeMap<ImagePath, crate::version::Version>,
    /// The regular files of the base that entries replace, by the entries' paths.
    pub replaces: BTreeSet<ImagePath>,
    /// Whether the tags have left out a step that places a certificate, a key or a token.
    pub lacks_credentials: bool,
}

/// One of nodebake's own pods. It has one container, of the same name.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct StaticPod {
    pub name: String,
    pub manifest: String,

    pub health: Option<Health>,
}

#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct Health {
    pub server: String,
    pub path: &'static str,
}

keywords! {
    /// When an entry takes effect, in order. Cleaning spares whatever the Plan itself writes.
    Phase {
        Accounts = "accounts",
        Packages = "packages",
        Preparation = "preparation",
        Files = "files",
        Scripts = "scripts",
        Cleaning = "cleaning",
        FirstBoot = "first-boot",
    }
}

keywords! {
    /// No plan, diff, log or record shows a secret, or its digest.
    FileKind {
        Program = "program",
        ImageArchive = "image-archive",
        Secret = "secret",
        Configuration = "configuration",
    }
}

impl FileKind {
    /// The kind of a file that is neither a program nor an archive.
    pub fn of(secrecy: &Secrecy) -> Self {
        if secrecy.is_secret() {
            Self::Secret
        } else {
            Self::Configuration
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub step: &'static str,
    pub action: Action,
    pub on_change: OnChange,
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
        kind: FileKind,
    },
    /// A symbolic link. The target is written as given.
    Link {
        path: ImagePath,
        target: String,
    },
    /// Removes, with all below them, the entries of `dir` whose names match one of the globs.
    /// A glob may go deeper, as `*/.ssh/authorized_keys` does, but never through a link.
    Remove {
        dir: ImagePath,
        names: Vec<String>,
    },
    /// Clears the regular files at any depth below `dir`, and keeps the directories. Those whose
    /// names match one of the globs are removed, and the others emptied.
    Clear {
        dir: ImagePath,
        remove: Vec<String>,
    },
    /// Removes these very paths, in order. A directory goes only if it is empty by then.
    Delete(Vec<ImagePath>),
    Account(Account),
    /// Removes a user with their group, home, mail, crontab and sudo rules, where there are any.
    RemoveAccount(String),
    /// Installs `.deb` or `.rpm` files with the image's own package manager, in one transaction.
    Packages(Vec<HostFile>),
    /// Runs a shell script inside the image before any file is written, with `inputs` as its arguments.
    /// What it leaves depends on nothing else but the packages, and so can be cached.
    Prepare {
        /// The name of the work in messages, such as "Filling the store".
        name: &'static str,
        script: String,
        inputs: Vec<HostFile>,
    },
    /// Runs a script inside the image, as root and with no network. `/bin/sh -e` runs one that has
    /// no `#!` line. Messages call it by `name`.
    Run {
        name: String,
        script: Content,
        kind: FileKind,
    },
    Windows(windows::Action),
    /// Changes a file of the base, which keeps its owner and mode. An overlay cannot hold this.
    Edit {
        path: ImagePath,
        edit: Edit,
    },
}

/// On Windows, a mode that lets others read means "a program", 0750 on a directory means "for
/// containers", and any other means "private".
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

/// An access is shown like `0600 0:0 +kube`.
impl std::fmt::Display for Access {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:04o} {}:{}", self.mode, self.uid, self.gid)?;
        let mut readers = self.readers.iter();
        readers.try_for_each(|reader| write!(f, " +{reader}"))
    }
}

impl std::str::FromStr for Access {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let mut parts = text.split(" +");
            let (mode, owner) = parts.next()?.split_once(' ')?;
            let (uid, gid) = owner.split_once(':')?;
            Some(Self {
                uid: uid.parse().ok()?,
                gid: gid.parse().ok()?,
                mode: u32::from_str_radix(mode, 8).ok()?,
                readers: parts.map(str::to_owned).collect(),
            })
        };
        parse().ok_or("expected a mode and an owner, such as 0644 0:0")
    }
}

crate::values::written_as_text!(Access);

/// A system user, and a group of the same name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Account {
    pub name: String,
    pub uid: u32,
    pub gid: u32,
    pub home: String,
    pub shell: String,
}

/// A change to a file of the base. An image's record holds some of these, under the variants'
/// names.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Edit {
    /// Comments out the swap lines of an fstab. A missing file stays missing.
    DisableSwap,
    /// Brings back the lines that [`Self::DisableSwap`] commented out.
    EnableSwap,
    /// Marks these packages in dpkg's database, as `apt-mark hold` does.
    Hold(Vec<String>),
    /// Takes the mark of [`Self::Hold`] away.
    Release(Vec<String>),
    /// Takes a machine's own name out of a hosts file: the line for 127.0.1.1, and any block.
    ForgetName,
    /// Keeps these lines, between marker comments, at the end of the file, which is made if missing.
    Block(Vec<String>),
    /// Gives the kernel these words, in a file or folder of the boot loader's.
    AddKernelArgs(String),
    DropKernelArgs(String),
    /// Empties a regular file. A missing file stays missing, and a link is left alone.
    Truncate,
}

impl Edit {
    /// The edit that undoes this one, if one can.
    pub fn reverse(&self) -> Option<Self> {
        match self {
            Self::DisableSwap => Some(Self::EnableSwap),
            Self::Hold(names) => Some(Self::Release(names.clone())),
            Self::Block(_) => Some(Self::Block(Vec::new())),
            Self::AddKernelArgs(words) => Some(Self::DropKernelArgs(words.clone())),
            Self::DropKernelArgs(_)
            | Self::EnableSwap
            | Self::Release(_)
            | Self::ForgetName
            | Self::Truncate => None,
        }
    }
}

impl Action {
    pub fn path(&self) -> Option<&ImagePath> {
        match self {
            Self::Directory { path, .. }
            | Self::File { path, .. }
            | Self::Link { path, .. }
            | Self::Edit { path, .. }
            | Self::Remove { dir: path, .. }
            | Self::Clear { dir: path, .. } => Some(path),
            Self::Windows(action) => action.path(),
            Self::Account(_)
            | Self::RemoveAccount(_)
            | Self::Delete(_)
            | Self::Packages(_)
            | Self::Prepare { .. }
            | Self::Run { .. } => None,
        }
    }

    pub fn phase(&self) -> Phase {
        match self {
            Self::Account(_) => Phase::Accounts,
            Self::Packages(_) => Phase::Packages,
            Self::Prepare { .. } => Phase::Preparation,
            Self::Windows(windows::Action::Deferred { .. }) => Phase::FirstBoot,
            Self::Directory { .. } | Self::File { .. } | Self::Link { .. } | Self::Windows(_) => {
                Phase::Files
            }
            Self::Run { .. } => Phase::Scripts,
            Self::Remove { .. }
            | Self::Clear { .. }
            | Self::RemoveAccount(_)
            | Self::Delete(_)
            | Self::Edit { .. } => Phase::Cleaning,
        }
    }

    pub fn file_kind(&self) -> Option<FileKind> {
        match self {
            Self::File { kind, .. } => Some(*kind),
            _ => None,
        }
    }

    /// The path that no other action may write.
    pub fn claim(&self) -> Option<&ImagePath> {
        match self {
            Self::Remove { .. } | Self::Clear { .. } => None,
            action => action.path(),
        }
    }

    /// Whether an overlay can hold this. An overlay only adds files, so it leaves out what changes
    /// a base.
    pub fn fits_overlay(&self) -> bool {
        matches!(
            self,
            Self::Directory { .. } | Self::File { .. } | Self::Link { .. } | Self::Account(_)
        )
    }

    /// Whether this runs the image's own programs.
    pub fn runs_guest_code(&self) -> bool {
        matches!(
            self,
            Self::Packages(_) | Self::Prepare { .. } | Self::Run { .. }
        )
    }

    pub fn removes(&self) -> bool {
        matches!(
            self,
            Self::Remove { .. } | Self::Clear { .. } | Self::RemoveAccount(_) | Self::Delete(_)
        )
    }

    /// Whether this removes or empties a regular file at `path`.
    pub fn cleans(&self, path: &Path) -> anyhow::Result<bool> {
        Ok(match self {
            Self::Remove { dir, names } => {
                let Ok(below) = path.strip_prefix(dir.as_path()) else {
                    return Ok(false);
                };
                let mut globs = GlobSetBuilder::new();
                for name in names {
                    globs.add(GlobBuilder::new(name).literal_separator(true).build()?);
                }
                let globs = globs.build()?;
                below.ancestors().any(|part| globs.is_match(part))
            }
            Self::Clear { dir, .. } => path.starts_with(dir.as_path()),
            Self::Delete(paths) => paths.iter().any(|own| own.as_path() == path),
            Self::Edit { path: own, edit } => *edit == Edit::Truncate && own.as_path() == path,
            _ => false,
        })
    }

    pub fn is_secret(&self) -> bool {
        self.file_kind() == Some(FileKind::Secret)
    }

    pub fn host_files(&self) -> &[HostFile] {
        match self {
            Self::File {
                content: Content::Host(file),
                ..
            }
            | Self::Run {
                script: Content::Host(file),
                ..
            } => std::slice::from_ref(file),
            Self::Packages(files) | Self::Prepare { inputs: files, .. } => files,
            _ => &[],
        }
    }
}

impl Plan {
    /// Whether the Plan removes or empties what the base has at `path`.
    pub fn cleans(&self, path: &Path) -> anyhow::Result<bool> {
        for action in self.actions() {
            if action.cleans(path)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub fn new(os: Os) -> Self {
        Self {
            os,
            entries: Vec::new(),
            headroom: Vec::new(),
            archives: BTreeMap::new(),
            pods: Vec::new(),
            packages: BTreeMap::new(),
            readers: Readers::default(),
            releases: BTreeMap::new(),
            replaces: BTreeSet::new(),
            lacks_credentials: false,
        }
    }

    /// A Plan of actions that no running node will be updated from, such as those that undo a bake.
    pub fn of_actions(
        os: Os,
        step: &'static str,
        actions: impl IntoIterator<Item = Action>,
    ) -> Self {
        let entry = |action| Entry {
            step,
            action,
            on_change: OnChange::NOTHING,
        };
        Self {
            entries: actions.into_iter().map(entry).collect(),
            ..Self::new(os)
        }
    }

    pub fn actions(&self) -> impl Iterator<Item = &Action> {
        self.entries.iter().map(|entry| &entry.action)
    }

    /// The uid of root, or of an account that this Plan makes.
    pub fn uid(&self, user: &str) -> Option<u32> {
        let made = self.actions().find_map(|action| match action {
            Action::Account(account) if account.name == user => Some(account.uid),
            _ => None,
        });
        made.or((user == "root").then_some(0))
    }

    /// The name of a host file in messages. A cached package gets its original name, as the cache
    /// names it by its digest.
    pub fn name_of(&self, file: &HostFile) -> String {
        let own = file.path.file_name().unwrap_or_default().to_string_lossy();
        let package = self.packages.get(&file.path);
        package.map_or(&*own, PackageFile::file_name).to_owned()
    }

    pub fn holds_secrets(&self) -> bool {
        self.actions().any(Action::is_secret)
    }

    pub fn host_files(&self) -> impl Iterator<Item = &HostFile> {
        self.actions().flat_map(Action::host_files)
    }
}
