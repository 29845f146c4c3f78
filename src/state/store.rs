//! The state directory. All of the state is one file, so every change is one atomic rename.

use std::fs::{self, DirBuilder, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Deserialize;

use super::{FORMAT_VERSION, State};
use crate::error::{bad_input, refuse};
use crate::publish;

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "State")]
pub struct StateOptions {
    /// Where CAs, certificates and the token are kept [default: .nodebake beside the spec]
    #[arg(long, value_name = "DIR")]
    pub state: Option<PathBuf>,

    /// Fail if there is no state yet, so that a pipeline never makes a second CA
    #[arg(long)]
    pub require_state: bool,

    /// Never write the state, and fail if it lacks something
    #[arg(long)]
    pub read_only_state: bool,
}

pub struct Store {
    dir: PathBuf,
    options: StateOptions,
}

impl Store {
    pub fn new(options: &StateOptions, spec_dir: &Path) -> Self {
        let dir = options
            .state
            .clone()
            .unwrap_or_else(|| spec_dir.join(".nodebake"));
        Self {
            dir,
            options: options.clone(),
        }
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    fn file(&self) -> PathBuf {
        self.dir.join("state.json")
    }

    /// `None` when there is no state yet.
    pub fn read(&self) -> Result<Option<State>> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }

        let file = self.file();
        let name = file.display();
        let bytes = match fs::read(&file) {
            Ok(bytes) => bytes,
            Err(error) if error.kind() != ErrorKind::NotFound => {
                refuse!("{name}: cannot read the state: {error}")
            }
            Err(_) if self.options.require_state || self.options.read_only_state => {
                return Err(self.missing());
            }
            Err(_) => return Ok(None),
        };
        // serde's own message could quote a key.
        let damaged = |error: serde_json::Error| {
            bad_input!(
                "{name}:{}: the state is damaged; restore it from a backup, as a new one would be another cluster's",
                error.line()
            )
        };
        let Versioned { version } = serde_json::from_slice(&bytes).map_err(damaged)?;
        if version != FORMAT_VERSION {
            refuse!(
                "{name}: the state has format {version}, and this nodebake reads {FORMAT_VERSION}; upgrade nodebake"
            );
        }
        serde_json::from_slice(&bytes).map(Some).map_err(damaged)
    }

    pub fn read_existing(&self) -> Result<State> {
        self.read()?.ok_or_else(|| self.missing())
    }

    fn missing(&self) -> anyhow::Error {
        bad_input!(
            "{}: there is no state here; restore it, name it with --state, or start a new cluster with `nodebake certs issue`",
            self.dir.display()
        )
    }

    /// Changes the state under its lock, and returns it as it was stored.
    pub fn update(&self, change: impl FnOnce(&mut State) -> Result<()>) -> Result<State> {
        let dir = self.dir.display();
        self.read()?;
        if self.options.read_only_state {
            refuse!(
                "{dir}: the state would have to change, but --read-only-state is set; run `nodebake certs issue` on it first"
            );
        }
        let _lock = self
            .lock()
            .with_context(|| format!("locking the state in {dir}"))?;
        let mut state = self.read()?.unwrap_or_default();
        change(&mut state)?;
        self.write(&state)
            .with_context(|| format!("writing the state in {dir}"))?;
        Ok(state)
    }

    /// The lock makes one name enough for the draft, so the next write replaces a killed run's.
    fn write(&self, state: &State) -> Result<()> {
        let draft = self.dir.join("state.json.new");
        let _ = fs::remove_file(&draft);
        let publish = || {
            let mut file = publish::create(&draft, true)?;
            file.write_all(&serde_json::to_vec_pretty(state)?)?;
            publish::publish_file(&draft, &self.file(), true)
        };
        publish().inspect_err(|_| drop(fs::remove_file(&draft)))
    }

    fn lock(&self) -> Result<File> {
        if let Some(parent) = self.dir.parent() {
            fs::create_dir_all(parent)?;
        }
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&self.dir)?;
        // A folder that holds other things, as with `--state .`, keeps its mode and its place in git.
        // A run that was killed here, or found the disk full, has left these two empty.
        let is_ours = fs::read_dir(&self.dir)?.flatten().all(|entry| {
            ["lock", ".gitignore"]
                .map(Some)
                .contains(&entry.file_name().to_str())
                && entry.metadata().is_ok_and(|it| it.len() == 0)
        });
        let lock = File::options()
            .create(true)
            .append(true)
            .mode(0o600)
            .open(self.dir.join("lock"))?;
        lock.lock()?;
        if is_ours {
            fs::set_permissions(&self.dir, fs::Permissions::from_mode(0o700))?;
            // Not truncated, as another run may have written it since, and stored keys.
            let mut options = File::options();
            let options = options.create(true).write(true).truncate(false);
            options
                .open(self.dir.join(".gitignore"))?
                .write_all(b"*\n")?;
        }
        Ok(lock)
    }
}
