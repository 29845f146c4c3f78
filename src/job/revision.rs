//! The files of a git repository as they were at a revision.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use nodebake_core::error::bad_input;
use nodebake_core::publish::{Scratch, parent};
use nodebake_core::report::Cancellation;
use nodebake_core::tool::Process;

/// The mode that marks a submodule in `git ls-tree`.
const SUBMODULE: &str = "160000";

pub struct Revision {
    /// The root of the working tree.
    root: PathBuf,
    /// The checkout. It lies at the working tree's own path below the scratch folder, among links
    /// to the tree's neighbours, so that a path which leaves the repository still leads somewhere.
    copy: PathBuf,
    /// The tracked files that the working tree no longer has, by their paths below the root.
    deleted: Vec<PathBuf>,
    _scratch: Scratch,
}

struct Git<'a> {
    revision: &'a str,
    /// This index takes the place of the repository's own, which is left as it is.
    index: PathBuf,
    cancellation: &'a Cancellation,
}

impl Revision {
    /// Checks `name` out of the repository that holds `file`, which it leaves as it is.
    pub fn check_out(name: &str, file: &Path, cancellation: &Cancellation) -> Result<Self> {
        let scratch = Scratch::for_disk_images()?;
        let git = Git {
            revision: name,
            index: scratch.path().join("index"),
            cancellation,
        };
        let root = PathBuf::from(git.run(parent(file), &["rev-parse", "--show-toplevel"])?);
        let top = scratch.path().canonicalize()?.join("tree");
        let copy = top.join(root.strip_prefix("/")?);
        fs::create_dir_all(&copy)?;
        link_neighbours(&root, &top)?;
        let tree = format!("{name}^{{tree}}");
        let id = git.run(&root, &["rev-parse", "--verify", "--end-of-options", &tree])?;
        let mut deleted = git.check_out(&root, &id, &copy)?;
        deleted.retain(|path| root.join(path).symlink_metadata().is_err());
        Ok(Self {
            root,
            copy,
            deleted,
            _scratch: scratch,
        })
    }

    /// Returns the checkout's path for a file of the working tree. A file outside the repository is
    /// assumed to be unchanged.
    pub fn path(&self, now: &Path) -> PathBuf {
        self.below_root(now)
            .map_or(now.to_owned(), |below| self.copy.join(below))
    }

    /// The deleted files that a shell's pattern for the `specs` would also have matched: their paths
    /// have the same ending, and differ in one name.
    pub fn deleted_beside(&self, specs: &[&Path]) -> Vec<PathBuf> {
        let specs: Vec<PathBuf> = specs
            .iter()
            .filter_map(|spec| self.below_root(spec))
            .collect();
        let is_beside = |path: &Path, spec: &Path| {
            let other_names = path.iter().zip(spec).filter(|(own, theirs)| own != theirs);
            path.extension() == spec.extension()
                && path.iter().count() == spec.iter().count()
                && other_names.count() == 1
        };
        let deleted = self.deleted.iter();
        let deleted = deleted.filter(|path| specs.iter().any(|spec| is_beside(path, spec)));
        deleted.map(|path| self.copy.join(path)).collect()
    }

    fn below_root(&self, now: &Path) -> Option<PathBuf> {
        let real = parent(now).canonicalize().ok()?.join(now.file_name()?);
        Some(real.strip_prefix(&self.root).ok()?.to_owned())
    }
}

impl Git<'_> {
    fn run(&self, dir: &Path, arguments: &[&str]) -> Result<String> {
        self.finish(Command::new("git").arg("-C").arg(dir).args(arguments))
    }

    fn run_on_own_index(&self, dir: &Path, arguments: &[&str]) -> Result<String> {
        let mut command = Command::new("git");
        self.finish(
            command
                .env("GIT_INDEX_FILE", &self.index)
                .arg("-C")
                .arg(dir)
                .args(arguments),
        )
    }

    fn finish(&self, command: &mut Command) -> Result<String> {
        let said = Process::start(command, "--since needs it")?.finish(self.cancellation)?;
        said.map_err(|complaint| bad_input!(
            "--since {}: git says: {complaint}; name a commit that this clone has, and in a shallow clone fetch that commit first",
            self.revision
        ))
    }

    /// Writes the tree `id` of the repository at `root` into `copy`, and returns the paths of its files.
    fn check_out(&self, root: &Path, id: &str, copy: &Path) -> Result<Vec<PathBuf>> {
        self.run_on_own_index(root, &["read-tree", "--no-sparse-checkout", id])?;
        let prefix = format!("--prefix={}/", copy.display());
        self.run_on_own_index(root, &["checkout-index", "--all", &prefix])?;
        let mut files = Vec::new();
        for line in self
            .run(root, &["ls-tree", "-r", "-t", "-z", id])?
            .split_terminator('\0')
        {
            let (about, path) = line.split_once('\t').context("git listed no path")?;
            let now = root.join(path);
            let then = copy.join(path);
            match about.split(' ').collect::<Vec<_>>()[..] {
                [SUBMODULE, _, commit] if now.join(".git").exists() => {
                    self.check_out(&now, commit, &then)?;
                }
                [_, "blob", _] => files.push(path.into()),
                _ => {}
            }
            copy_mode(&now, &then)?;
        }
        self.add_untracked(root, copy)?;
        Ok(files)
    }

    /// Adds ignored files, such as programs and secrets, and empty folders to the checkout. Git
    /// does not track them, so they are assumed to be unchanged.
    fn add_untracked(&self, root: &Path, copy: &Path) -> Result<()> {
        let list = |more: &[&str]| {
            let arguments = [
                &[
                    "ls-files",
                    "-z",
                    "--others",
                    "--exclude-standard",
                    "--directory",
                ],
                more,
            ]
            .concat();
            self.run(root, &arguments)
        };
        let is_free = |path: &Path| {
            let is_within = parent(path)
                .canonicalize()
                .is_ok_and(|real| real == parent(path));
            is_within && path.symlink_metadata().is_err()
        };
        for path in list(&["--ignored"])?.split_terminator('\0') {
            let path = path.trim_end_matches('/');
            if is_free(&copy.join(path)) {
                symlink(root.join(path), copy.join(path))
                    .with_context(|| format!("linking to {path}"))?;
            }
        }
        for path in list(&[])?
            .split_terminator('\0')
            .filter_map(|path| path.strip_suffix('/'))
        {
            let is_empty =
                fs::read_dir(root.join(path)).is_ok_and(|mut names| names.next().is_none());
            if is_empty && is_free(&copy.join(path)) {
                fs::create_dir(copy.join(path))?;
                copy_mode(&root.join(path), &copy.join(path))?;
            }
        }
        Ok(())
    }
}

/// Copies the mode of `now` to `then`, except for the owner's execute bit, which is the only part
/// that git records.
fn copy_mode(now: &Path, then: &Path) -> Result<()> {
    let (Ok(own), Ok(old)) = (now.symlink_metadata(), then.symlink_metadata()) else {
        return Ok(());
    };
    if own.file_type() == old.file_type() && !own.is_symlink() {
        let may_run = old.permissions().mode() & 0o100;
        let kept_by_owner = if own.is_dir() { 0o700 } else { 0o400 };
        let mode = own.permissions().mode() & 0o677 | may_run | kept_by_owner;
        fs::set_permissions(then, fs::Permissions::from_mode(mode))?;
    }
    Ok(())
}

/// Links to all that lies beside `root` and each folder above it, at the same paths below `top`.
fn link_neighbours(root: &Path, top: &Path) -> Result<()> {
    for folder in root.ancestors().skip(1) {
        // A folder that cannot be listed is skipped.
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let path = entry.path();
            if !root.starts_with(&path) {
                symlink(&path, top.join(path.strip_prefix("/")?))?;
            }
        }
    }
    Ok(())
}
