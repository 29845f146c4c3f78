//! The files of a git repository as they were at a revision.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::error::bad_input;
use crate::publish::{Scratch, parent};
use crate::report::Cancellation;
use crate::tool::Running;

pub struct Revision {
    /// Of the working tree.
    root: PathBuf,
    scratch: Scratch,
}

impl Revision {
    /// Checks `name` out of the repository that holds `file`, which it leaves as it is.
    pub fn check_out(name: &str, file: &Path, cancellation: &Cancellation) -> Result<Self> {
        let scratch = Scratch::roomy()?;
        let git = |dir: &Path, is_own_index: bool, arguments: &[&str]| {
            let mut command = Command::new("git");
            command
                .arg("-C")
                .arg(dir)
                .args(arguments)
                .envs(is_own_index.then(|| ("GIT_INDEX_FILE", scratch.path().join("index"))));
            let said = Running::start(&mut command, "--since needs it")?.finish(cancellation)?;
            said.map_err(|complaint| bad_input!("--since {name}: git says: {complaint}; name a commit that this clone has, and in a shallow one fetch it first"))
        };
        let (root, tree) = (
            PathBuf::from(git(parent(file), false, &["rev-parse", "--show-toplevel"])?),
            scratch.path().join("tree"),
        );
        let id = git(
            &root,
            false,
            &[
                "rev-parse",
                "--verify",
                "--end-of-options",
                &format!("{name}^{{tree}}"),
            ],
        )?;
        git(&root, true, &["read-tree", "--no-sparse-checkout", &id])?;
        git(
            &root,
            true,
            &[
                "checkout-index",
                "--all",
                &format!("--prefix={}/", tree.display()),
            ],
        )?;
        // Git knows nothing of what it ignores, such as programs and secrets, so that is taken to be as it was.
        let ignored = git(
            &root,
            false,
            &[
                "ls-files",
                "-z",
                "--others",
                "--ignored",
                "--exclude-standard",
                "--directory",
            ],
        )?;
        let real_tree = scratch.path().canonicalize()?.join("tree");
        for path in ignored
            .split_terminator('\0')
            .map(|it| Path::new(it.trim_end_matches('/')))
        {
            let link = tree.join(path);
            let is_within = parent(&link)
                .canonicalize()
                .is_ok_and(|it| it == parent(&real_tree.join(path)));
            if is_within && link.symlink_metadata().is_err() {
                std::os::unix::fs::symlink(root.join(path), &link)
                    .with_context(|| format!("linking to {}", path.display()))?;
            }
        }
        Ok(Self { root, scratch })
    }

    /// Where a file of the working tree was. One outside the repository is taken to be as it was.
    pub fn path(&self, now: &Path) -> PathBuf {
        let real = parent(now)
            .canonicalize()
            .map(|it| it.join(now.file_name().unwrap_or_default()));
        let below = real
            .ok()
            .and_then(|it| Some(it.strip_prefix(&self.root).ok()?.to_owned()));
        below.map_or(now.to_owned(), |it| {
            self.scratch.path().join("tree").join(it)
        })
    }
}
