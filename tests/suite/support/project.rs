//! A scratch directory with a spec, in which the built `nodebake` runs.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use super::{Outcome, Run};

/// A path inside this repository.
pub fn repository(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(relative)
}

/// A scratch directory, which is removed when this value is dropped.
pub struct Project {
    folder: TempDir,
}

impl Project {
    pub fn empty() -> Self {
        Self {
            folder: TempDir::with_prefix("nodebake-test-").unwrap(),
        }
    }

    /// A project whose `nodebake.yaml` is `spec`.
    pub fn new(spec: &str) -> Self {
        let project = Self::empty();
        project.write("nodebake.yaml", spec);
        project
    }

    pub fn root(&self) -> &Path {
        self.folder.path()
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.root().join(relative)
    }

    /// Writes a file, making its folders, and returns its full path.
    pub fn write(&self, relative: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    /// Removes the CA's fingerprints, so that the next command may start another cluster here.
    pub fn forget_fingerprints(&self) {
        let _ = fs::remove_file(self.path("nodebake-ca.txt"));
    }

    #[track_caller]
    pub fn read(&self, relative: &str) -> String {
        match fs::read_to_string(self.path(relative)) {
            Ok(text) => text,
            Err(error) => panic!("{relative}: {error}"),
        }
    }

    /// Returns the command `nodebake ARGS` without starting it.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_nodebake"));
        command.args(args).current_dir(self.root());
        command.env_remove("RUST_BACKTRACE");
        command.env_remove("SOURCE_DATE_EPOCH");
        let path = std::env::var("PATH").unwrap_or_default();
        command.env(
            "PATH",
            format!("{}:{path}", super::lab::path("addons").display()),
        );
        command.env("NODEBAKE_OFFLINE", "true");
        command.env("NODEBAKE_CACHE", self.path(".cache"));
        command
    }

    pub fn run(&self, args: &[&str]) -> Outcome {
        self.command(args).outcome()
    }

    /// Asserts that `nodebake ARGS` succeeds, and returns stdout.
    #[track_caller]
    pub fn ok(&self, args: &[&str]) -> String {
        self.command(args).succeeds()
    }

    /// Asserts that `nodebake ARGS` exits 2, for bad input, and returns stderr.
    #[track_caller]
    pub fn refused(&self, args: &[&str]) -> String {
        let outcome = self.run(args);
        assert!(outcome.code == Some(2), "nodebake {args:?}: {outcome}");
        outcome.stderr
    }
}
